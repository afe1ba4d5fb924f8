/* Calls the kernel of matmul.py, checks the product, and prints its speed.
 *
 *     python3 -m kathpy --triton --cpu examples/matmul.py -o m.o && gcc examples/matmul_driver.c m.o -o m && ./m
 *
 * `./m M N K` picks other sizes. `--header FILE` would write the declarations below.
 */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* The kernel's tiles are two-dimensional, so nthreads counts programs: one for each tile of C. */
int matmul(float *a, float *b, float *c, int M, int N, int K, int stride_am, int stride_ak,
           int stride_bk, int stride_bn, int stride_cm, int stride_cn, int nthreads);
#define matmul_BLOCK_M 128
#define matmul_BLOCK_N 128

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Small whole numbers, so that a right product is exact whatever the order of its sums. */
static float *random_matrix(int rows, int columns) {
    size_t count = (size_t)rows * columns;
    float *matrix = malloc(count * sizeof *matrix);
    if (!matrix) {
        fprintf(stderr, "out of memory\n");
        exit(1);
    }
    for (size_t i = 0; i < count; i++) matrix[i] = rand() % 9 - 4;
    return matrix;
}

/* Compares C x with A (B x) for a vector x without zeros. Every element of C takes part, at a cost of n^2. */
static int first_wrong_row(const float *a, const float *b, const float *c, int m, int n, int k) {
    double *x = malloc(n * sizeof *x), *bx = calloc(k, sizeof *bx);
    int wrong = -1;
    for (int j = 0; j < n; j++) x[j] = 1 + rand() % 4096;
    for (int p = 0; p < k; p++)
        for (int j = 0; j < n; j++) bx[p] += b[(size_t)p * n + j] * x[j];
    for (int i = 0; i < m && wrong < 0; i++) {
        double expected = 0, found = 0;
        for (int p = 0; p < k; p++) expected += a[(size_t)i * k + p] * bx[p];
        for (int j = 0; j < n; j++) found += c[(size_t)i * n + j] * x[j];
        if (found != expected) wrong = i;
    }
    free(x);
    free(bx);
    return wrong;
}

int main(int argc, char **argv) {
    int m = argc > 1 ? atoi(argv[1]) : 1024, n = argc > 2 ? atoi(argv[2]) : m, k = argc > 3 ? atoi(argv[3]) : m;
    if (m < 1 || n < 1 || k < 1 || m > 32768 || n > 32768 || k > 32768) {
        fprintf(stderr, "usage: %s [M [N [K]]], each from 1 to 32768\n", argv[0]);
        return 2;
    }
    float *a = random_matrix(m, k), *b = random_matrix(k, n), *c = random_matrix(m, n);
    int tiles = ((m + matmul_BLOCK_M - 1) / matmul_BLOCK_M) * ((n + matmul_BLOCK_N - 1) / matmul_BLOCK_N);

    double best = 1e30, began = seconds();
    for (int run = 0; run < 3 || seconds() - began < 0.25; run++) {
        double start = seconds();
        if (matmul(a, b, c, m, n, k, k, 1, n, 1, n, 1, tiles) != 0) return 1;
        double time = seconds() - start;
        if (time < best) best = time;
    }

    int wrong = first_wrong_row(a, b, c, m, n, k);
    if (wrong >= 0) {
        printf("matmul %d x %d x %d: WRONG in row %d\n", m, n, k, wrong);
        return 1;
    }
    printf("matmul %d x %d x %d: product checked, OK\n", m, n, k);
    printf("%.3f ms, %.1f GFLOP/s\n", best * 1e3, 2.0 * m * n * k / best * 1e-9);
    return 0;
}
