#include <iostream>
#include <vector>

#include "kernels.h"

int main() {
    std::vector<float> x{-4, -2, 0, 2, 4}, out(x.size());
    int n = static_cast<int>(x.size()), programs = (n + scale_and_activate_BLOCK - 1) / scale_and_activate_BLOCK;
    if (scale_and_activate_grid(x.data(), out.data(), 2.0f, n, programs, 1, 1) != 0) return 1;
    for (int i = 0; i < n; i++) std::cout << out[i] << (i + 1 < n ? ' ' : '\n');
}
