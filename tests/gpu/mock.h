/* A GPU without hardware: a process of its own that runs the real kernels, a lane at a time. It shares only the pinned
 * buffers with the host, so a pointer that is used on the wrong side crashes or gives nonsense. It is as unkind as the
 * driver's contract allows: uploads happen at once, queued work as late as possible, and fresh memory is NaN.
 *
 *     INGOT_MOCK_MEMORY=N     bytes of device memory
 *     INGOT_MOCK_SKIP=NAME    that kernel does nothing
 *     INGOT_MOCK_LIFE=N       the device is lost after N commands */
#ifndef INGOT_TESTS_GPU_MOCK_H
#define INGOT_TESTS_GPU_MOCK_H

#include "engine/cuda/driver.h"

#define KERNEL_MEMBER(name) struct name##_arguments name;
union kernel_arguments {
    KERNELS(KERNEL_MEMBER)
};

void mock_run_kernel(enum kernel kernel, const union kernel_arguments *arguments, int64_t items);
void mock_run_gemm(const struct gemm *gemm);

#endif
