#include <stdio.h>

#include "kernels.h"

int main(void) {
    float x[] = {-4, -2, 0, 2, 4}, out[5];
    if (scale_and_activate(x, out, 2.0f, 5, /* nthreads */ 5) != 0) return 1;
    for (int i = 0; i < 5; i++) printf("%g%c", out[i], i < 4 ? ' ' : '\n');
    return 0;
}
