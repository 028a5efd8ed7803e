/* A GPU, which backends can use in place of the CPU. */
#ifndef INGOT_ENGINE_DEVICE_H
#define INGOT_ENGINE_DEVICE_H

#include "engine/backend.h"

struct device;

/* Loads the CUDA module and opens the first visible GPU. An error says what is missing. */
bool device_open(struct device **device, struct error *err);

/* The device may be NULL. */
void device_close(struct device *device);

const char *device_name(const struct device *device);

/* The bytes that were free when it was opened. */
int64_t device_memory(const struct device *device);

/* On the CPU if `device` is NULL. The backends of one device must be used from one thread. */
struct backend *backend_open(struct device *device, enum isa isa);

/* Runs the first of `count` tokens through the model's first layers and its head, on the device and on the CPU, and
 * fails if they disagree. */
bool device_check(struct device *device, enum isa isa, const struct model *model, enum arithmetic arithmetic,
                  const int32_t *tokens, int64_t count, struct error *err);

#endif
