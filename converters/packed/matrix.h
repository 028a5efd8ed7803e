/* Finds how safetensors files hold a module's weights, in floats or packed, by the tensors that are there. */
#ifndef INGOT_CONVERTERS_PACKED_MATRIX_H
#define INGOT_CONVERTERS_PACKED_MATRIX_H

#include "converters/packed/packing.h"
#include "formats/model/view.h"
#include "formats/store.h"

#define MAX_MODULE_NAME 256

struct matrix_reader {
    const struct store *store;
    struct packing packing;
    struct arena *arena;
};

/* A tensor named by a module and any of some suffixes, or NULL. */
struct stored_tensor *module_part(const struct store *store, const char *module, const char *suffixes);

/* The tensor that holds a module's values or codes, or NULL. */
struct stored_tensor *module_weights(const struct store *store, const char *module);

/* Checks and claims a float tensor, and gives a view for each of its `shape.dims[2]` matrices. With `transposed`, the
 * file holds the transpose of each. */
bool floats_bind(struct stored_tensor *stored, struct shape shape, bool transposed, struct view *views,
                 struct error *err);

/* The same for a module that has weights, which may be packed. Only floats are ever transposed. */
bool matrix_bind(const struct matrix_reader *reader, const char *module, struct shape shape, bool transposed,
                 struct view *views, struct error *err);

#endif
