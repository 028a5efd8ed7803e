/* The device itself: its module, its memory, and the staging of transfers. */
#include "engine/cuda/gpu.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_STAGING (128 * MIB)
#define MEMORY_PER_STAGING 64
#define ALIGNMENT 256

static bool failed(const struct device *gpu)
{
    return gpu->failure[0];
}

/* Calls the driver, unless something has failed. */
#define DRIVE(gpu, name, ...) note_failure(gpu, failed(gpu) ? NULL : (gpu)->driver->name((gpu)->state, __VA_ARGS__))

static void note_failure(struct device *gpu, const char *text)
{
    if (text)
        snprintf(gpu->failure, sizeof gpu->failure, "the GPU failed: %s", text);
}

bool gpu_ok(const struct device *gpu, struct error *err)
{
    return !failed(gpu) || fail_device(err, "%s", gpu->failure);
}

static bool load_driver(struct device *gpu, struct error *err)
{
    gpu->module = dlopen(DRIVER_MODULE, RTLD_NOW);
    const struct driver *driver = gpu->module ? dlsym(gpu->module, "ingot_driver") : NULL;
    if (!driver)
        return fail(err,
                    "%s\n  It needs " DRIVER_MODULE ", which make builds where it finds nvcc, NVIDIA's driver "
                    "(libcuda) and cuBLAS",
                    dlerror());
    gpu->driver = driver;
    const char *failure = driver->open(&gpu->state, &gpu->info);
    return !failure || fail(err, "no GPU can be used: %s", failure);
}

bool device_open(struct device **device, struct error *err)
{
    struct device *gpu = alloc_zeroed(1, sizeof *gpu);
    struct staging *staging = &gpu->staging;
    gpu->base = (struct backend){&gpu_ops, .on_device = true};
    bool ok = load_driver(gpu, err);
    if (ok) {
        staging->size = round_up(MIN(gpu->info.free_bytes / MEMORY_PER_STAGING, MOST_STAGING), ALIGNMENT);
        DRIVE(gpu, make_staging, FENCES * staging->size, (void **)&staging->host, (void **)&staging->device);
        ok = gpu_ok(gpu, err);
    }
    *device = ok ? gpu : NULL;
    if (!ok)
        device_close(gpu);
    return ok;
}

/* The module stays loaded, since CUDA's libraries keep threads and exit handlers. */
void device_close(struct device *device)
{
    if (device && device->driver)
        device->driver->close(device->state);
    free(device);
}

const char *device_name(const struct device *device)
{
    return device->info.name;
}

int64_t device_memory(const struct device *device)
{
    return device->info.free_bytes;
}

struct backend *backend_open(struct device *device, enum isa isa)
{
    if (!device)
        return cpu_backend_open(isa);
    device->codec = codec_for(isa);
    return &device->base;
}

void gpu_release(struct device *gpu, struct buffer *memory)
{
    if (memory->data)
        DRIVE(gpu, release, memory->data);
    *memory = (struct buffer){0};
}

void *gpu_reserve(struct device *gpu, struct buffer *memory, int64_t bytes)
{
    if (failed(gpu) || (memory->data && (size_t)bytes <= memory->size))
        return memory->data;
    gpu_release(gpu, memory);
    bytes = round_up(MAX(bytes, 1), ALIGNMENT);
    const char *failure = failed(gpu) ? NULL : gpu->driver->allocate(gpu->state, bytes, &memory->data);
    if (failure)
        snprintf(gpu->failure, sizeof gpu->failure, "the GPU cannot give %.1f MB more: %s; lower --memory or -c",
                 1e-6 * (double)bytes, failure);
    memory->size = memory->data ? (size_t)bytes : 0;
    return memory->data;
}

struct staged gpu_stage(struct device *gpu, int64_t bytes)
{
    struct staging *staging = &gpu->staging;
    if (bytes > staging->size && !failed(gpu))
        note_failure(gpu, "it has too little free memory for rows of this width");
    if (staging->used + bytes > staging->size) {
        DRIVE(gpu, mark, staging->side);
        staging->side = (staging->side + 1) % FENCES;
        staging->used = 0;
        DRIVE(gpu, await, staging->side);
    }
    if (failed(gpu))
        return (struct staged){0};
    int64_t at = staging->side * staging->size + staging->used;
    staging->used += round_up(bytes, ALIGNMENT);
    return (struct staged){staging->host + at, staging->device + at, bytes};
}

void gpu_send(struct device *gpu, struct staged staged)
{
    DRIVE(gpu, copy_in, staged.device, staged.host, staged.bytes);
}

bool gpu_receive(struct device *gpu, struct staged staged, struct error *err)
{
    DRIVE(gpu, copy_out, staged.host, staged.device, staged.bytes);
    return gpu_ok(gpu, err);
}

static void move(struct device *gpu, const void *from, void *to, int64_t bytes)
{
    LAUNCH(gpu, move, divide_up(bytes / 4, MOVED_WORDS), from, to, bytes / 4);
}

void *gpu_put(struct device *gpu, int slot, const void *host, int64_t bytes)
{
    if (!host)
        return NULL;
    char *device = gpu_scratch(gpu, slot, bytes);
    for (int64_t at = 0; at < bytes; at += gpu_slab_limit(gpu)) {
        struct staged staged = gpu_stage(gpu, MIN(gpu_slab_limit(gpu), bytes - at));
        if (!staged.host)
            break;
        memcpy(staged.host, (const char *)host + at, (size_t)staged.bytes);
        gpu_send(gpu, staged);
        move(gpu, staged.device, device + at, staged.bytes);
    }
    return device;
}

bool gpu_get(struct device *gpu, const void *device, int64_t bytes, void *host, struct error *err)
{
    for (int64_t at = 0; at < bytes; at += gpu_slab_limit(gpu)) {
        struct staged staged = gpu_stage(gpu, MIN(gpu_slab_limit(gpu), bytes - at));
        if (!staged.host)
            break;
        move(gpu, (const char *)device + at, staged.device, staged.bytes);
        if (gpu_receive(gpu, staged, err))
            memcpy((char *)host + at, staged.host, (size_t)staged.bytes);
    }
    return gpu_ok(gpu, err);
}

bool gpu_load_values(struct device *gpu, int slot, const struct tensor *tensor, int64_t first, int64_t count,
                     const float **values, struct error *err)
{
    *values = NULL;
    if (!tensor)
        return true;
    int64_t columns = tensor->views->columns, rows = divide_up(first + count, columns) - first / columns;
    float *host = alloc_scratch(type_bytes(TYPE_F32, rows * columns), err);
    bool ok = host && view_read_values(tensor->views, first / columns, rows, host, err);
    if (ok)
        *values = gpu_put(gpu, slot, host + first % columns, type_bytes(TYPE_F32, count));
    free(host);
    return ok;
}

bool gpu_load_vector(struct device *gpu, int slot, const struct tensor *tensor, const float **values, struct error *err)
{
    return gpu_load_values(gpu, slot, tensor, 0, tensor ? shape_size(&tensor->shape) : 0, values, err);
}

void gpu_launch(struct device *gpu, enum kernel kernel, const void *arguments, int64_t items)
{
    if (items)
        DRIVE(gpu, launch, kernel, arguments, items);
}

void gpu_gemm(struct device *gpu, struct gemm gemm)
{
    if (gemm.m && gemm.n && gemm.k)
        DRIVE(gpu, gemm, &gemm);
}
