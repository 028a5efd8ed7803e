/* All that the backend asks of CUDA. A module that is loaded at run time exports it as `ingot_driver`.
 *
 * Kernels, products, allocations and fences join one queue, and run in order behind the caller. */
#ifndef INGOT_ENGINE_CUDA_DRIVER_H
#define INGOT_ENGINE_CUDA_DRIVER_H

#include "engine/cuda/kernels.h"

#define DRIVER_MODULE "libingot-cuda.so"
#define FENCES 2

struct driver_state;

struct driver_info {
    char name[256];
    int64_t free_bytes;
};

/* Column-major. Distances count elements. */
struct gemm_matrix {
    void *data;
    int64_t leading, batch_stride;
    bool transposed;
};

/* cuBLAS's c = alpha a b + beta c, where c is F32 and m by n, and the factors are F16 or BF16. */
struct gemm {
    int64_t m, n, k, batches;
    struct gemm_matrix a, b, c;
    float alpha, beta;
    bool bf16;
};

/* Each returns NULL, or a constant text that says what failed. */
struct driver {
    /* `close` must follow even a failure. */
    const char *(*open)(struct driver_state **state, struct driver_info *info);
    void (*close)(struct driver_state *state);

    const char *(*allocate)(struct driver_state *state, int64_t bytes, void **memory);
    const char *(*release)(struct driver_state *state, void *memory);

    /* Pinned host memory and as much of the device's, for the copies. `close` releases both. */
    const char *(*make_staging)(struct driver_state *state, int64_t bytes, void **host, void **device);

    /* Starts at once, beside the queue. What is queued afterwards waits for it. */
    const char *(*copy_in)(struct driver_state *state, void *device, const void *host, int64_t bytes);

    /* Returns when the queue and then the copy are done. */
    const char *(*copy_out)(struct driver_state *state, void *host, const void *device, int64_t bytes);

    /* `await` returns when the queue has reached the fence's last mark, or if it has none. */
    const char *(*mark)(struct driver_state *state, int fence);
    const char *(*await)(struct driver_state *state, int fence);

    const char *(*launch)(struct driver_state *state, enum kernel kernel, const void *arguments, int64_t items);
    const char *(*gemm)(struct driver_state *state, const struct gemm *gemm);
};

#endif
