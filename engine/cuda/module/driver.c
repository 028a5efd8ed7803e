/* The driver on CUDA and cuBLAS. One stream is the queue, and another carries the uploads. */
#include "engine/cuda/driver.h"

#include <cublas_v2.h>
#include <cuda.h>
#include <stdlib.h>

#define BLOCK_WARPS 4
#define LEAST_CAPABILITY 8

alignas(64) static const unsigned char kernel_image[] = {
#embed KERNEL_IMAGE
};

struct driver_state {
    CUdevice device;
    CUcontext context;
    CUfunction kernels[KERNEL_COUNT];
    CUstream queue, uploads;
    CUevent uploaded, fences[FENCES];
    cublasHandle_t blas;
};

static const char *text_of(CUresult result)
{
    const char *text = NULL;
    if (result != CUDA_SUCCESS)
        cuGetErrorString(result, &text);
    return result == CUDA_SUCCESS || text ? text : "CUDA gave an unknown error";
}

static const char *blas_text_of(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS ? NULL : cublasGetStatusString(status);
}

#define TRY(call)                            \
    do {                                     \
        const char *failure = text_of(call); \
        if (failure)                         \
            return failure;                  \
    } while (0)

static const char *open_device(struct driver_state *state)
{
    int capability;
    CUmemoryPool pool;
    TRY(cuInit(0));
    TRY(cuDeviceGet(&state->device, 0));
    TRY(cuDeviceGetAttribute(&capability, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, state->device));
    if (capability < LEAST_CAPABILITY)
        return "its compute capability is below 8.0";
    TRY(cuDevicePrimaryCtxRetain(&state->context, state->device));
    TRY(cuCtxSetCurrent(state->context));
    TRY(cuDeviceGetDefaultMemPool(&pool, state->device));
    return text_of(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){UINT64_MAX}));
}

static const char *open_queues(struct driver_state *state)
{
#define KERNEL_NAME(name) "ingot_" #name,
    static const char *const names[] = {KERNELS(KERNEL_NAME)};
    CUmodule module;
    TRY(cuModuleLoadData(&module, kernel_image));
    for (int i = 0; i < KERNEL_COUNT; i++)
        TRY(cuModuleGetFunction(&state->kernels[i], module, names[i]));
    TRY(cuStreamCreate(&state->queue, CU_STREAM_NON_BLOCKING));
    TRY(cuStreamCreate(&state->uploads, CU_STREAM_NON_BLOCKING));
    TRY(cuEventCreate(&state->uploaded, CU_EVENT_DISABLE_TIMING));
    for (int i = 0; i < FENCES; i++)
        TRY(cuEventCreate(&state->fences[i], CU_EVENT_DISABLE_TIMING));
    const char *failure = blas_text_of(cublasCreate(&state->blas));
    return failure ? failure : blas_text_of(cublasSetStream(state->blas, state->queue));
}

static const char *open_driver(struct driver_state **opened, struct driver_info *info)
{
    struct driver_state *state = *opened = calloc(1, sizeof *state);
    const char *unusable = state ? open_device(state) : "out of memory";
    unusable = unusable ? unusable : open_queues(state);
    if (unusable)
        return unusable;
    size_t available, total;
    TRY(cuMemGetInfo(&available, &total));
    info->free_bytes = (int64_t)available;
    return text_of(cuDeviceGetName(info->name, sizeof info->name, state->device));
}

/* The context takes everything else with it. */
static void close_driver(struct driver_state *state)
{
    if (state && state->context) {
        cuCtxSynchronize();
        if (state->blas)
            cublasDestroy(state->blas);
        cuDevicePrimaryCtxRelease(state->device);
    }
    free(state);
}

static const char *allocate(struct driver_state *state, int64_t bytes, void **memory)
{
    CUdeviceptr address;
    TRY(cuMemAllocAsync(&address, (size_t)bytes, state->queue));
    *memory = (void *)address; /* NOLINT(performance-no-int-to-ptr) */
    return NULL;
}

static const char *release(struct driver_state *state, void *memory)
{
    return text_of(cuMemFreeAsync((CUdeviceptr)memory, state->queue));
}

static const char *make_staging(struct driver_state *, int64_t bytes, void **host, void **device)
{
    CUdeviceptr address;
    TRY(cuMemAlloc(&address, (size_t)bytes));
    *device = (void *)address; /* NOLINT(performance-no-int-to-ptr) */
    return text_of(cuMemAllocHost(host, (size_t)bytes));
}

static const char *copy_in(struct driver_state *state, void *device, const void *host, int64_t bytes)
{
    TRY(cuMemcpyHtoDAsync((CUdeviceptr)device, host, (size_t)bytes, state->uploads));
    TRY(cuEventRecord(state->uploaded, state->uploads));
    return text_of(cuStreamWaitEvent(state->queue, state->uploaded, 0));
}

static const char *copy_out(struct driver_state *state, void *host, const void *device, int64_t bytes)
{
    TRY(cuMemcpyDtoHAsync(host, (CUdeviceptr)device, (size_t)bytes, state->queue));
    return text_of(cuStreamSynchronize(state->queue));
}

static const char *mark(struct driver_state *state, int fence)
{
    return text_of(cuEventRecord(state->fences[fence], state->queue));
}

static const char *await(struct driver_state *state, int fence)
{
    return text_of(cuEventSynchronize(state->fences[fence]));
}

static const char *launch(struct driver_state *state, enum kernel kernel, const void *arguments, int64_t items)
{
    return text_of(cuLaunchKernel(state->kernels[kernel], (unsigned)divide_up(items, BLOCK_WARPS), 1, 1,
                                  BLOCK_WARPS * WARP, 1, 1, 0, state->queue, (void *[]){(void *)arguments, &items},
                                  NULL));
}

static const char *gemm(struct driver_state *state, const struct gemm *g)
{
    cudaDataType type = g->bf16 ? CUDA_R_16BF : CUDA_R_16F;
    cublasOperation_t a = g->a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, b = g->b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    return blas_text_of(cublasGemmStridedBatchedEx(
        state->blas, a, b, (int)g->m, (int)g->n, (int)g->k, &g->alpha, g->a.data, type, (int)g->a.leading,
        g->a.batch_stride, g->b.data, type, (int)g->b.leading, g->b.batch_stride, &g->beta, g->c.data, CUDA_R_32F,
        (int)g->c.leading, g->c.batch_stride, (int)g->batches, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

const struct driver ingot_driver = {open_driver, close_driver, allocate, release, make_staging, copy_in,
                                    copy_out,    mark,         await,    launch,  gemm};
