/* The GPU backend's state, shared by its files. It reaches the hardware only through a driver.
 *
 * The first failure sticks: later calls do nothing, and gpu_ok reports it. */
#ifndef INGOT_ENGINE_CUDA_GPU_H
#define INGOT_ENGINE_CUDA_GPU_H

#include "engine/cuda/driver.h"
#include "engine/device.h"

/* Device memory that lasts for one operation. */
#define SCRATCH_SLOTS 8

struct device {
    struct backend base;
    const struct codec *codec;
    void *module;
    const struct driver *driver;
    struct driver_state *state;
    struct driver_info info;
    char failure[256];
    struct buffer scratch[SCRATCH_SLOTS];

    /* Two pinned buffers and their twins on the device. The host fills one while the GPU works through the other. */
    struct staging {
        char *host, *device;
        int64_t size, used; /* of the one in hand */
        int side;
    } staging;
};

static inline struct device *gpu_of(struct backend *backend)
{
    return (struct device *)backend;
}

bool gpu_ok(const struct device *gpu, struct error *err);

/* As buffer_reserve and buffer_free, in the device's memory. */
void *gpu_reserve(struct device *gpu, struct buffer *memory, int64_t bytes);
void gpu_release(struct device *gpu, struct buffer *memory);

static inline void *gpu_scratch(struct device *gpu, int slot, int64_t bytes)
{
    return gpu_reserve(gpu, &gpu->scratch[slot], bytes);
}

/* The most that an operation should take of scratch space, and should stage at once. */
static inline int64_t gpu_scratch_limit(const struct device *gpu)
{
    return 4 * gpu->staging.size;
}

static inline int64_t gpu_slab_limit(const struct device *gpu)
{
    return gpu->staging.size / 4;
}

/* How many of `count` things fit, but at least one. */
static inline int64_t gpu_fitting(int64_t limit, int64_t bytes_each, int64_t count)
{
    return MAX(MIN(limit / MAX(bytes_each, 1), count), 1);
}

struct staged {
    void *host; /* NULL after a failure */
    void *device;
    int64_t bytes;
};

/* Room in a pinned buffer. Whatever reads it on the device must be queued before the next call. */
struct staged gpu_stage(struct device *gpu, int64_t bytes);
void gpu_send(struct device *gpu, struct staged staged);

/* Waits for the queue, and fills the host's side. */
bool gpu_receive(struct device *gpu, struct staged staged, struct error *err);

/* Whole words, into a slot of scratch space. Returns NULL if `host` is. */
void *gpu_put(struct device *gpu, int slot, const void *host, int64_t bytes);
bool gpu_get(struct device *gpu, const void *device, int64_t bytes, void *host, struct error *err);

/* Decode some or all of a small tensor of one view into a slot. `*values` is NULL if the tensor is. */
bool gpu_load_values(struct device *gpu, int slot, const struct tensor *tensor, int64_t first, int64_t count,
                     const float **values, struct error *err);
bool gpu_load_vector(struct device *gpu, int slot, const struct tensor *tensor, const float **values,
                     struct error *err);

void gpu_launch(struct device *gpu, enum kernel kernel, const void *arguments, int64_t items);
void gpu_gemm(struct device *gpu, struct gemm gemm);

#define LAUNCH(gpu, name, items, ...) gpu_launch(gpu, KERNEL_##name, &(struct name##_arguments){__VA_ARGS__}, items)

extern const struct backend_ops gpu_ops;

bool gpu_multiply(struct backend *backend, struct operand *input, const struct product *products, int count,
                  struct error *err);
bool gpu_attend(struct backend *backend, const struct attention *attention, struct error *err);
bool gpu_choose_keys(struct backend *backend, const struct key_choice *choice, struct key_mask *mask,
                     struct error *err);
bool gpu_delta(struct backend *backend, const struct delta_rule *rule, struct error *err);

bool gpu_add_squares(struct backend *backend, struct matrix input, const struct product *products, int count,
                     double *sums, struct error *err);
bool gpu_energies(struct backend *backend, struct samples samples, float *energies, struct error *err);
void gpu_combine(struct backend *backend, const struct weighted_row *first, const struct weighted_row *second,
                 struct matrix out);
void gpu_add_crossed(struct backend *backend, struct samples left, struct samples right, struct matrix sums);

#endif
