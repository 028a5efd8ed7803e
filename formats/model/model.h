/* The one description of a model that every reader yields and that writers and the engine consume. */
#ifndef INGOT_FORMATS_MODEL_MODEL_H
#define INGOT_FORMATS_MODEL_MODEL_H

#include "formats/gguf.h"
#include "formats/model/arch.h"
#include "formats/model/view.h"

/* The numbers are GGUF's and SentencePiece's. */
enum token_type { TOKEN_NORMAL = 1, TOKEN_UNKNOWN, TOKEN_CONTROL, TOKEN_USER_DEFINED, TOKEN_UNUSED, TOKEN_BYTE };

#define SPACE_MARK "\xE2\x96\x81" /* U+2581, a space in a SentencePiece token */

/* Names and shapes are GGUF's, whatever the source. */
struct tensor {
    char name[GGUF_MAX_NAME + 1];
    enum role role;
    int layer;
    bool is_bias;
    struct shape shape;

    /* Equal slices that together hold the tensor: one in all, one for each head or expert or, where an expert folder
     * was laid over the model, one for each part of each expert. */
    struct view *views;
    int view_count;
};

/* A matrix of a checkpoint, other than an expert's, before it is brought into GGUF's form. */
struct linear {
    const char *name; /* of its module */
    int own_name_at;  /* past the prefixes of the model and the layer */
    enum role role;   /* the first that it serves */
    int layer;
    struct view view;
};

/* A model holds pointers into itself, so it must not be moved once it is open. */
struct model {
    char *path;
    bool is_checkpoint;
    struct file_set files;

    const struct arch *arch; /* NULL if only the container was read; then `hp` and the roles are empty too */
    struct hparams hp;

    /* The vocabulary is here, under GGUF's `tokenizer.*` keys. A checkpoint has only those and `general.*`. */
    struct meta meta;

    struct tensor *tensors;
    int tensor_count;
    int (*by_role)[ROLE_COUNT][2]; /* [layer + 1][role][is_bias]: 1 + the index of the tensor */
    struct arena arena;            /* what views refer to */
    bool has_expert_folder;        /* kt-kernel computes the routed experts */

    /* A checkpoint as it is stored, for writers of checkpoints. */
    struct store store;
    struct linear *linears;
    int linear_count;
    bool has_gguf_adapter; /* then the linear layers lack its updates */
};

/* Fills in the name, role, layer and shape; the views are left to the caller. */
struct tensor tensor_describe(enum role role, int layer, bool is_bias, const struct hparams *hp);

/* A weight's name with another ending. */
struct tensor_name {
    char text[2 * GGUF_MAX_NAME];
};
struct tensor_name tensor_companion(const struct tensor *weight, const char *ending);

/* Whether output types apply to it. The others are vectors and small matrices that runtimes want in F32. */
bool tensor_is_matrix(const struct tensor *tensor);

static inline enum type tensor_type(const struct tensor *tensor)
{
    return tensor->views[0].type;
}

/* The type as files name it. */
static inline const char *tensor_type_name(const struct tensor *tensor)
{
    return view_type_name(tensor->views);
}

static inline bool tensor_is_experts(const struct tensor *tensor)
{
    return role_traits[tensor->role].per_expert && !tensor->is_bias;
}

static inline int tensor_parts(const struct tensor *tensor)
{
    return tensor_is_experts(tensor) ? tensor->view_count / (int)tensor->shape.dims[2] : 1;
}

/* In its files. */
int64_t tensor_stored_bytes(const struct tensor *tensor);

/* Where a view starts in its tensor. */
struct view_origin {
    int expert;
    int64_t row, column;
};
struct view_origin tensor_view_origin(const struct tensor *tensor, int index);

/* Adds a tensor with `view_count` zeroed views. It moves the tensors before it. */
struct tensor *model_add_tensor(struct model *model, struct tensor tensor, int view_count);

/* Builds `by_role`. Call it after any change to the tensors. */
void model_index(struct model *model);

/* Orders the tensors by layer and then name, as llama.cpp's tools do, and indexes them. */
void model_sort(struct model *model);

/* Moves a factor from the attention scale into the tensors of a role that the queries are proportional to. */
void model_scale_queries(struct model *model, enum role role, float ratio);

/* Gives a model with a tied head a head of its own, with the same values. */
void model_untie(struct model *model);

/* Removes the layers, predictors too, marked in `pruned` and renumbers the rest. */
void model_prune(struct model *model, const bool pruned[MAX_LAYERS]);

/* These return NULL for a tensor that the model does not have. */
const struct tensor *model_weight(const struct model *model, enum role role, int layer);
const struct tensor *model_bias(const struct model *model, enum role role, int layer);

/* The checkpoint's module that holds a matrix, alone or with others. NULL for experts, vectors and any GGUF. */
struct linear *model_linear(const struct model *model, const struct tensor *tensor);

/* The output matrix, which is the embedding if the two are tied. */
const struct tensor *model_head(const struct model *model);

bool model_is_quantized(const struct model *model);

void model_close(struct model *model);

#endif
