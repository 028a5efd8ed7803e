/* Binds a checkpoint's stored tensors to the roles of its architecture. */
#include "converters/checkpoint/checkpoint.h"

#include <stdio.h>

#define MAX_NAME 256

/* Which tensor of the model is being looked for. */
struct wanted {
    const struct tensor_spec *spec;
    int layer, expert;
    bool is_bias;
};

static void spell(const struct arch *arch, const struct wanted *wanted, const char *pattern, char name[MAX_NAME])
{
    int used = snprintf(name, MAX_NAME, "%s", wanted->spec->role == T_OUTPUT ? "" : arch->model_prefix);
    if (wanted->layer != NO_LAYER)
        used += snprintf(name + used, (size_t)(MAX_NAME - used), "%s%d.", arch->layer_prefix, wanted->layer);
    const char *hole = strstr(pattern, "{e}");
    if (hole)
        used +=
            snprintf(name + used, (size_t)(MAX_NAME - used), "%.*s%d", (int)(hole - pattern), pattern, wanted->expert);
    snprintf(name + used, (size_t)(MAX_NAME - used), "%s.%s", hole ? hole + 3 : pattern,
             wanted->is_bias ? "bias" : "weight");
}

/* Files may leave out the model's prefix, and fused experts have no ".weight". */
static struct stored_tensor *find(const struct checkpoint *checkpoint, const struct wanted *wanted,
                                  const char *patterns)
{
    const struct arch *arch = checkpoint->model->arch;
    for (char pattern[CHOICE_MAX], name[MAX_NAME]; choices_next(&patterns, pattern);) {
        spell(arch, wanted, pattern, name);
        size_t prefix = span_starts(span_of(name), arch->model_prefix) ? strlen(arch->model_prefix) : 0;
        for (int form = 0; form < (wanted->is_bias ? 2 : 4); form++) {
            if (form == 2)
                *strrchr(name, '.') = '\0';
            struct stored_tensor *stored = store_find(&checkpoint->store, name + form % 2 * prefix);
            if (stored)
                return stored;
        }
    }
    return NULL;
}

static bool fail_missing(const struct checkpoint *checkpoint, const struct wanted *wanted, struct error *err)
{
    const char *patterns = wanted->spec->name ? wanted->spec->name : wanted->spec->fused;
    error_set(err, false, "%s: missing tensor ", checkpoint->folder);
    for (char pattern[CHOICE_MAX], name[MAX_NAME]; choices_next(&patterns, pattern);) {
        spell(checkpoint->model->arch, wanted, pattern, name);
        error_append(err, "%s%s", name, patterns ? " or " : "; check that config.json belongs to these weights");
    }
    return false;
}

static struct shape transpose(struct shape shape)
{
    return shape_of(shape.rank, shape.dims[1], shape.dims[0], shape.dims[2]);
}

/* `shape` is what `stored` should have if it were not transposed. */
static bool claim(struct stored_tensor *stored, struct shape shape, bool transposed, struct error *err)
{
    shape = transposed ? transpose(shape) : shape;
    stored->claimed = true;
    if (!type_is_float(stored->type))
        return fail(err, "%s: %s: is %s; only F32, F16 and BF16 weights are supported", stored->file->path,
                    stored->name, stored->dtype);
    return shape_equal(&stored->shape, &shape) ||
           fail(err, "%s: %s: expected %s, found %s", stored->file->path, stored->name, shape_text(&shape).text,
                shape_text(&stored->shape).text);
}

/* The `rows` rows from `first` of matrix number `matrix` in a stored tensor. */
static struct view view_of(const struct stored_tensor *stored, bool transposed, int matrix, int64_t first, int64_t rows)
{
    const int64_t *dims = stored->shape.dims;
    int64_t skipped = matrix * dims[0] * dims[1] + (transposed ? first : first * dims[0]);
    return (struct view){
        .file = stored->file,
        .offset = stored->offset + type_bytes(stored->type, skipped),
        .type = stored->type,
        .rows = rows,
        .columns = dims[transposed],
        .transposed_stride = transposed ? dims[0] : 0,
    };
}

static struct shape fused_shape(const struct tensor_spec *spec, int layer, const struct hparams *hp)
{
    struct shape shape = tensor_describe(spec->role, layer, false, hp).shape;
    shape.dims[1] *= spec->flags & (FIRST_HALF | SECOND_HALF) ? 2 : 1;
    return shape;
}

/* A layer's fused tensors are transposed all or none, and at most one of them is square. */
static bool experts_are_transposed(const struct checkpoint *checkpoint, int layer)
{
    for (const struct tensor_spec *spec = expert_ffn; spec->role != T_UNKNOWN; spec++) {
        const struct stored_tensor *stored = find(checkpoint, &(struct wanted){spec, layer, 0, false}, spec->fused);
        struct shape shape = fused_shape(spec, layer, &checkpoint->model->hp), flipped = transpose(shape);
        if (stored && !shape_equal(&shape, &flipped))
            return shape_equal(&stored->shape, &flipped);
    }
    return false;
}

static bool bind_fused(struct checkpoint *checkpoint, const struct wanted *wanted, struct stored_tensor *stored,
                       struct tensor *tensor, struct error *err)
{
    const struct tensor_spec *spec = wanted->spec;
    bool transposed = role_traits[spec->role].per_expert && experts_are_transposed(checkpoint, wanted->layer);
    if (!claim(stored, fused_shape(spec, wanted->layer, &checkpoint->model->hp), transposed, err))
        return false;
    int64_t rows = tensor->shape.dims[1];
    for (int e = 0; e < tensor->view_count; e++)
        tensor->views[e] = view_of(stored, transposed, e, spec->flags & SECOND_HALF ? rows : 0, rows);
    return true;
}

static void permute_rotary(const struct model *model, struct tensor *tensor)
{
    if (model->arch->pairs != PAIRS_ADJACENT || (tensor->role != T_Q && tensor->role != T_K))
        return;
    struct view *view = &tensor->views[0];
    view->rotary_head = model->hp.head_size;
    if (tensor->is_bias) { /* a bias has one value for each row of its matrix */
        view->rows = view->columns;
        view->columns = 1;
    }
}

static bool bind(struct checkpoint *checkpoint, struct wanted wanted, struct error *err)
{
    struct model *model = checkpoint->model;
    const struct tensor_spec *spec = wanted.spec;
    int views = role_traits[spec->role].per_expert ? model->hp.experts : 1;
    struct tensor *tensor =
        model_add_tensor(model, tensor_describe(spec->role, wanted.layer, wanted.is_bias, &model->hp), views);

    struct stored_tensor *fused = find(checkpoint, &wanted, spec->fused);
    if (fused)
        return bind_fused(checkpoint, &wanted, fused, tensor, err);

    bool transposed = spec->flags & TRANSPOSED && !wanted.is_bias;
    struct shape one = shape_of(MIN(tensor->shape.rank, 2), tensor->shape.dims[0], tensor->shape.dims[1], 1);
    for (wanted.expert = 0; wanted.expert < views; wanted.expert++) {
        struct stored_tensor *stored = find(checkpoint, &wanted, spec->name);
        if (!stored)
            return fail_missing(checkpoint, &wanted, err);
        if (!claim(stored, one, transposed, err))
            return false;
        tensor->views[wanted.expert] = view_of(stored, transposed, 0, 0, one.dims[1]);
    }
    permute_rotary(model, tensor);
    return true;
}

static bool same_contents(const struct stored_tensor *a, const struct stored_tensor *b, bool *same, struct error *err)
{
    char pieces[2][1 << 16];
    *same = a->type == b->type && type_is_float(a->type) && shape_equal(&a->shape, &b->shape);
    int64_t total = *same ? type_bytes(a->type, shape_size(&a->shape)) : 0;
    for (int64_t done = 0; *same && done < total; done += (int64_t)sizeof pieces[0]) {
        int64_t size = MIN((int64_t)sizeof pieces[0], total - done);
        if (!file_read(a->file, a->offset + done, size, pieces[0], err) ||
            !file_read(b->file, b->offset + done, size, pieces[1], err))
            return false;
        *same = memcmp(pieces[0], pieces[1], (size_t)size) == 0;
    }
    return true;
}

static const struct tensor_spec *spec_for(const struct arch *arch, enum role role)
{
    const struct tensor_spec *spec = arch->tensors[0];
    while (spec->role != role)
        spec++;
    return spec;
}

/* A tied model may store the embedding, the head or both. As in transformers, a head that differs is used. */
static bool bind_embeddings(struct checkpoint *checkpoint, struct error *err)
{
    struct model *model = checkpoint->model;
    struct wanted embedding = {.spec = spec_for(model->arch, T_EMBEDDING), .layer = NO_LAYER};
    struct wanted head = {.spec = spec_for(model->arch, T_OUTPUT), .layer = NO_LAYER};
    struct stored_tensor *stored_embedding = find(checkpoint, &embedding, embedding.spec->name);
    struct stored_tensor *stored_head = find(checkpoint, &head, head.spec->name);
    bool tied = json_is_true(json_member(checkpoint->config, "tie_word_embeddings"));

    if (tied && stored_head && !stored_embedding) {
        struct tensor *tensor = model_add_tensor(model, tensor_describe(T_EMBEDDING, NO_LAYER, false, &model->hp), 1);
        if (!claim(stored_head, tensor->shape, false, err))
            return false;
        tensor->views[0] = view_of(stored_head, false, 0, 0, model->hp.vocab);
        return true;
    }
    if (tied && stored_head) {
        if (!same_contents(stored_embedding, stored_head, &tied, err))
            return false;
        stored_head->claimed = true;
        if (!tied)
            report_note(checkpoint->options->reporter, "config.json ties the embeddings, but %s differs; both are kept",
                        stored_head->name);
    }
    return bind(checkpoint, embedding, err) && (tied || bind(checkpoint, head, err));
}

static bool bind_spec(void *context, const struct tensor_spec *spec, int layer, struct error *err)
{
    struct checkpoint *checkpoint = context;
    if (spec->role == T_EMBEDDING)
        return bind_embeddings(checkpoint, err);
    if (spec->role == T_OUTPUT || (!spec->name && !spec->fused))
        return true;
    bool has_bias = spec->flags & BIAS ||
                    (spec->flags & ATTENTION_BIAS && json_is_true(json_member(checkpoint->config, "attention_bias"))) ||
                    (spec->flags & MLP_BIAS && json_is_true(json_member(checkpoint->config, "mlp_bias")));
    return bind(checkpoint, (struct wanted){spec, layer, 0, false}, err) &&
           (!has_bias || bind(checkpoint, (struct wanted){spec, layer, 0, true}, err));
}

static void claim_buffers(struct checkpoint *checkpoint)
{
    const char *endings = checkpoint->model->arch->ignored;
    for (char ending[CHOICE_MAX]; choices_next(&endings, ending);)
        for (int i = 0; i < checkpoint->store.count; i++)
            checkpoint->store.tensors[i].claimed |= span_ends(span_of(checkpoint->store.tensors[i].name), ending);
}

bool checkpoint_bind_tensors(struct checkpoint *checkpoint, struct error *err)
{
    const struct model *model = checkpoint->model;
    claim_buffers(checkpoint);
    if (!arch_each_tensor(model->arch, &model->hp, bind_spec, checkpoint, err) ||
        !store_check_claimed(&checkpoint->store, model->arch->name, err))
        return false;
    if (json_integer_value(json_member(checkpoint->config, "num_nextn_predict_layers")) > 0)
        report_note(checkpoint->options->reporter,
                    "config.json announces a prediction (MTP) layer that has no tensors; it is dropped");
    return true;
}
