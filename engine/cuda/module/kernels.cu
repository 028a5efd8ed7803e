/* The kernels' entry points. Only device code is made from this file, so it can take the project's C headers as they
 * are: whatever they declare `static`, function or table, is put on the device. */
#include <assert.h>
#include <cuda_fp16.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#define static static __device__
#define restrict __restrict__
#define _Atomic
#define __builtin_parity(bits) (__popc(bits) & 1)

#include "common/base.h"
#undef UNROLL
#define UNROLL _Pragma("unroll")

#include "engine/cuda/kernels/warp.h"

#include "engine/cuda/kernels/all.h"

#define ENTRY(name)                                                                                           \
    extern "C" __global__ void ingot_##name(const __grid_constant__ struct name##_arguments a, int64_t items) \
    {                                                                                                         \
        int64_t item = (int64_t)blockIdx.x * (blockDim.x / WARP) + threadIdx.x / WARP;                        \
        if (item < items)                                                                                     \
            run_##name(&a, item, threadIdx.x % WARP);                                                         \
    }
KERNELS(ENTRY)
