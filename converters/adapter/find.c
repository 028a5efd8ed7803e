/* Finds the two factors of a matrix's update. PEFT calls the right one A and the left one B. */
#include "converters/adapter/adapter.h"

#include "common/regex.h"
#include "converters/checkpoint/modules.h"
#include "formats/model/reshape.h"

#include <math.h>
#include <stdlib.h>

struct search {
    struct adapter *adapter;
    struct naming naming;
    struct reshape reshape;
    int layer;
};

static bool read_scale(const struct adapter *adapter, const char *module, int64_t rank, float *scale, struct error *err)
{
    double alpha = adapter->alpha;
    const char *key;
    json_t *value;
    json_object_foreach (json_member(adapter->config, "alpha_pattern"), key, value) {
        char *text = alloc_printf("^(.*\\.)?(%s)$", key);
        struct regex pattern = {0};
        struct span found = {0};
        bool ok = regex_compile(&pattern, span_of(text), err) &&
                  regex_find(&pattern, span_of(module + strlen(PEFT_ROOT)), 0, &found, err);
        regex_free(&pattern);
        free(text);
        if (!ok)
            return fail_in(err, "%s: alpha_pattern", adapter->path);
        if (found.data) {
            alpha = json_number_value(value);
            break;
        }
    }
    *scale =
        (float)(alpha / (json_is_true(json_member(adapter->config, "use_rslora")) ? sqrt((double)rank) : (double)rank));
    return true;
}

/* A is [rank, columns] and B is [rows, rank]. */
static bool bind_factors(struct stored_tensor *a, struct stored_tensor *b, int64_t rows, int64_t columns,
                         struct low_rank *factors, struct error *err)
{
    int64_t rank = MAX(shape_size(&a->shape) / columns, 1);
    return (b || fail(err, "%s: %s: its B is missing", a->file->path, a->name)) &&
           floats_bind(a, shape_of(2, columns, rank, 1), false, &factors->right, err) &&
           floats_bind(b, shape_of(2, rank, rows, 1), false, &factors->left, err);
}

static struct low_rank transposed(struct arena *arena, struct low_rank factors)
{
    return (struct low_rank){view_transpose(arena, factors.right), view_transpose(arena, factors.left), factors.scale};
}

static struct update reshaped(const struct search *search, struct low_rank stored, int index)
{
    const struct reshape *reshape = &search->reshape;
    struct low_rank factors = {reshape_rows(reshape, stored.left, index), reshape_columns(reshape, stored.right),
                               stored.scale};
    return (struct update){true, stored, reshape->spec->role == T_K_B ? transposed(reshape->arena, factors) : factors};
}

/* An embedding's factors are those of its transpose. */
static bool find_module(struct search *search, int index, struct update *update, struct error *err)
{
    const struct tensor_spec *spec = search->reshape.spec;
    bool embeds = spec->role == T_EMBEDDING;
    search->naming.suffixes = embeds ? ".lora_embedding_A" : ".lora_A.weight";
    struct module module = module_find(&search->naming, (struct wanted){spec, search->layer, index});
    search->reshape.fused = module.fused;
    struct shape shape = reshape_source(&search->reshape);
    if (!module.stored || shape.rank != 2)
        return true;
    struct stored_tensor *b =
        module_part(search->naming.store, module.name, embeds ? ".lora_embedding_B" : ".lora_B.weight");
    struct low_rank factors;
    if (!bind_factors(module.stored, b, shape.dims[!embeds], shape.dims[embeds], &factors, err) ||
        !read_scale(search->adapter, module.name, factors.right.rows, &factors.scale, err))
        return false;
    *update = reshaped(search, embeds ? transposed(search->reshape.arena, factors) : factors, index);
    return true;
}

/* For experts that transformers holds as one parameter. PEFT wraps their module once for each such parameter, and only
 * the shapes tell which is which. A has each expert's rows in turn; B has the experts' columns interleaved. */
static bool find_stack(struct search *search, struct update *updates, struct error *err)
{
    struct tensor_spec wrappers = *search->reshape.spec;
    const char *names =
        "mlp.experts|mlp.experts.base_layer|block_sparse_moe.experts|block_sparse_moe.experts.base_layer";
    char name[CHOICE_MAX];
    wrappers.name = name;
    wrappers.fused = NULL;
    search->naming.suffixes = ".lora_A.weight";
    search->reshape.fused = true;
    struct shape shape = reshape_source(&search->reshape);
    while (choices_next(&names, name)) {
        struct module module = module_find(&search->naming, (struct wanted){&wrappers, search->layer});
        struct stored_tensor *a = module.stored, *b = module_part(search->naming.store, module.name, ".lora_B.weight");
        int64_t experts = shape.dims[2], rank = a ? a->shape.dims[1] / experts : 0;
        if (!rank || !b || a->shape.dims[0] != shape.dims[0] || b->shape.dims[1] != shape.dims[1] ||
            a->shape.dims[1] % experts)
            continue;
        struct arena *arena = search->reshape.arena;
        struct low_rank all;
        const char *parameter =
            arena_keep(arena, alloc_printf("%.*smlp.experts.%s", module.own_name_at, module.name,
                                           wrappers.role == T_EXP_DOWN ? "down_proj" : "gate_up_proj"));
        if (!bind_factors(a, b, shape.dims[1], shape.dims[0], &all, err) ||
            !read_scale(search->adapter, parameter, rank, &all.scale, err))
            return false;
        for (int e = 0; e < experts; e++) {
            int32_t *map = arena_keep(arena, alloc_zeroed((size_t)rank, sizeof *map));
            for (int32_t i = 0; i < rank; i++)
                map[i] = i * (int32_t)experts + e;
            struct low_rank own = {view_map_columns(arena, all.left, map, rank, 1),
                                   view_slice(arena, all.right, e * rank, rank), all.scale};
            updates[e] = reshaped(search, own, e);
        }
        break;
    }
    return true;
}

/* llama.cpp keeps the embedding's A transposed, and takes an alpha of 0 to mean a scale of 1. */
static bool find_in_gguf(const struct search *search, struct update *updates, struct error *err)
{
    const struct adapter *adapter = search->adapter;
    struct tensor tensor = tensor_describe(search->reshape.spec->role, search->layer, false, search->reshape.hp);
    struct stored_tensor *a = module_part(&adapter->store, tensor.name, ".lora_a"),
                         *b = module_part(&adapter->store, tensor.name, ".lora_b");
    if (!a || !b || tensor.shape.rank == 1)
        return true;
    const int64_t *dims = tensor.shape.dims, rank = b->shape.dims[0];
    bool embeds = tensor.role == T_EMBEDDING;
    struct view *rights = arena_keep(search->reshape.arena, alloc_zeroed(2 * (size_t)dims[2], sizeof *rights)),
                *lefts = rights + dims[2];
    if (!floats_bind(embeds ? b : a, shape_of(3, dims[0], rank, dims[2]), embeds, rights, err) ||
        !floats_bind(embeds ? a : b, shape_of(3, rank, dims[1], dims[2]), false, lefts, err))
        return false;
    for (int i = 0; i < dims[2]; i++)
        updates[i] = (struct update){
            true, .reshaped = {lefts[i], rights[i], adapter->alpha != 0 ? (float)(adapter->alpha / (double)rank) : 1}};
    return true;
}

bool adapter_find(struct adapter *adapter, const struct model *base, struct arena *arena,
                  const struct tensor_spec *spec, int layer, struct update *updates, struct error *err)
{
    struct search search = {adapter,
                            {&adapter->store, base->arch, &base->hp, PEFT_ROOT, adapter->prefix},
                            {arena, base->arch, &base->hp, spec},
                            layer};
    if (!adapter->config)
        return find_in_gguf(&search, updates, err);
    if (!adapter->prefix)
        naming_find_prefix(&search.naming);
    adapter->prefix = search.naming.prefix;
    int64_t count = role_shape(spec->role, false, &base->hp).dims[2];
    for (int i = 0; i < count; i++)
        if (!find_module(&search, i, &updates[i], err))
            return false;
    return !role_traits[spec->role].per_expert || find_stack(&search, updates, err);
}
