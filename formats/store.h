/* Named tensors as container files hold them, before they mean anything. */
#ifndef INGOT_FORMATS_STORE_H
#define INGOT_FORMATS_STORE_H

#include "common/file.h"
#include "common/json.h"
#include "common/map.h"
#include "formats/layout/types.h"

#define MAX_RANK 8
#define MAX_DIMENSION INT32_MAX

/* Dimensions run from the innermost, as in GGUF; those past the rank are 1. */
struct shape {
    int rank;
    int64_t dims[MAX_RANK];
};

struct shape shape_of(int rank, int64_t columns, int64_t rows, int64_t matrices);

/* The number of elements, or -1 if a dimension or the product is past the limits. */
int64_t shape_size(const struct shape *shape);

/* Outer dimensions of 1 do not count. */
bool shape_equal(const struct shape *a, const struct shape *b);

/* Outermost first, as PyTorch prints it: "32x768x2048". */
struct shape_text {
    char text[MAX_RANK * 21];
};
struct shape_text shape_text(const struct shape *shape);

/* In the same order. */
json_t *shape_json(const struct shape *shape);

struct stored_tensor {
    char *name;
    const struct file *file;
    int64_t offset;
    enum type type; /* TYPE_NONE for a safetensors type that nothing reads */
    char dtype[12]; /* as a safetensors file spells it */
    struct shape shape;
    bool claimed;   /* for readers to mark what they have used */
    bool in_matrix; /* part of a weight matrix, or dropped with it; a checkpoint's other tensors are copied */
    bool foreign;   /* no part of the text model */
    int64_t bytes;  /* set in a safetensors file */
};

struct store {
    struct stored_tensor *tensors;
    int count;
    struct map by_name;
    json_t *metadata; /* of its safetensors files; may be NULL */
};

/* The first part of the name, past any "model." or "thinker.". */
struct span stored_top_module(const struct stored_tensor *tensor);

/* Takes a copy of the name. A name that is already there is an error. */
bool store_add(struct store *store, const char *name, struct stored_tensor tensor, struct error *err);
struct stored_tensor *store_find(const struct store *store, const char *name);

/* Adds the members of `metadata`, if it is an object. */
void store_add_metadata(struct store *store, json_t *metadata);

/* Fails, naming them, if any tensors were not claimed as part of a model of this architecture. */
bool store_check_claimed(const struct store *store, const char *architecture, struct error *err);

void store_free(struct store *store);

#endif
