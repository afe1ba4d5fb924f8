/* Calls the kernel of matmul.py on an NVIDIA GPU, and checks the product.
 *
 *     python3 -m kathpy --triton --nvidia-ptx examples/matmul.py -o m.o
 *     gcc examples/matmul_cuda_driver.c m.o -o m && ./m
 *
 * The object takes device pointers. A CUDA program would get them from cudaMalloc; this one asks the
 * driver itself, so that it builds without the toolkit.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int matmul(float *a, float *b, float *c, int M, int N, int K, int stride_am, int stride_ak,
           int stride_bk, int stride_bn, int stride_cm, int stride_cn, int nthreads);
#define matmul_BLOCK_M 128
#define matmul_BLOCK_N 128

enum { M = 300, N = 200, K = 150 };
static float a[M][K], b[K][N], c[M][N];
static void *driver;

/* Calls a function of the driver, and exits if it fails. */
#define CUDA(name, parameters, ...)                                  \
    do {                                                             \
        int (*function) parameters;                                  \
        *(void **)&function = dlsym(driver, name);                   \
        int status = function ? function(__VA_ARGS__) : -1;          \
        if (status != 0) {                                           \
            fprintf(stderr, "%s failed with %d\n", name, status);    \
            exit(1);                                                 \
        }                                                            \
    } while (0)

static float *to_device(const void *data, size_t size) {
    float *copy;
    CUDA("cuMemAlloc_v2", (float **, size_t), &copy, size);
    CUDA("cuMemcpyHtoD_v2", (float *, const void *, size_t), copy, data, size);
    return copy;
}

int main(void) {
    void *context;
    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) {
        fprintf(stderr, "no NVIDIA driver: %s\n", dlerror());
        return 1;
    }
    CUDA("cuInit", (unsigned), 0);
    CUDA("cuDevicePrimaryCtxRetain", (void **, int), &context, 0);
    CUDA("cuCtxSetCurrent", (void *), context);

    /* Small whole numbers, so that a right product is exact whatever the order of its sums. */
    for (int k = 0; k < K; k++) {
        for (int i = 0; i < M; i++) a[i][k] = rand() % 9 - 4;
        for (int j = 0; j < N; j++) b[k][j] = rand() % 9 - 4;
    }
    float *product = to_device(c, sizeof c);
    int tiles = ((M + matmul_BLOCK_M - 1) / matmul_BLOCK_M) * ((N + matmul_BLOCK_N - 1) / matmul_BLOCK_N);
    if (matmul(to_device(a, sizeof a), to_device(b, sizeof b), product, M, N, K, K, 1, N, 1, N, 1, tiles) != 0) return 1;
    CUDA("cuMemcpyDtoH_v2", (void *, float *, size_t), c, product, sizeof c);

    for (int i = 0; i < M; i++) {
        for (int j = 0; j < N; j++) {
            float expected = 0;
            for (int k = 0; k < K; k++) expected += a[i][k] * b[k][j];
            if (c[i][j] != expected) {
                printf("matmul %d x %d x %d: WRONG at (%d, %d)\n", M, N, K, i, j);
                return 1;
            }
        }
    }
    printf("matmul %d x %d x %d: product checked, OK\n", M, N, K);
    return 0;
}
