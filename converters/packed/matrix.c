#include "converters/packed/matrix.h"

#include <math.h>
#include <stdio.h>

#define FLOATS "F32|F16|BF16"
#define WEIGHT_SUFFIXES ".weight||.weight_packed|.qweight|.B|_blocks"

/* Scales of activations and of the cache, and a shape that the config gives too. */
#define UNREAD_SUFFIXES                                                                                             \
    ".weight_shape|.input_scale|.input_global_scale|.input_zero_point|.output_scale|.k_scale|.v_scale|.activation_" \
    "scale"

/* Suffixes of a module's name, and the types that those tensors have. */
struct form {
    const char *codes, *code_types, *scales, *scale_types, *zeros;
    struct packed_format format; /* 0 for what the shapes tell */
};

/* clang-format off */
static const struct form forms[] = {
    {"|.weight",                       "F8_E4M3", ".weight_scale_inv|.weight_scale|.scale|_scale_inv|_scale", FLOATS "|F8_E8M0|U8", NULL, {"FP8", LAYOUT_ROWS, CODES_E4M3, 8}},
    {".weight|.weight_packed",         "U8|I8",   ".weight_scale",                "F8_E4M3",    NULL,                 {"NVFP4",  LAYOUT_ROWS,   CODES_E2M1,    4, 16}},
    {".weight|.weight_packed|_blocks", "U8|I8",   ".weight_scale|.scale|_scales", "U8|F8_E8M0", NULL,                 {"MXFP4",  LAYOUT_ROWS,   CODES_E2M1,    4, 32}},
    {".weight",                        "I8",      ".weight_scale",                FLOATS,       ".weight_zero_point", {"INT8",   LAYOUT_ROWS,   CODES_SIGNED,  8}},
    {".weight_packed",                 "I32|U8",  ".weight_scale",                FLOATS,       ".weight_zero_point", {NULL,     LAYOUT_ROWS,   CODES_INTEGER}},
    {".qweight",                       "I32",     ".scales",                      FLOATS,       ".qzeros",            {"GPTQ",   LAYOUT_GPTQ,   CODES_INTEGER}},
    {".B",                             "I32",     ".s",                           FLOATS,       ".zp",                {"MARLIN", LAYOUT_MARLIN, CODES_INTEGER}},
};
/* clang-format on */

/* A packed matrix, or a stack of them, while it is being recognised. */
struct found {
    const struct matrix_reader *reader;
    const char *module;
    struct shape shape;
    const struct form *form;
    struct stored_tensor *arrays[PACKED_ARRAYS];
    struct packed_matrix matrix;
};

struct stored_tensor *module_part(const struct store *store, const char *module, const char *suffixes)
{
    struct stored_tensor *stored = NULL;
    char suffix[CHOICE_MAX], name[MAX_MODULE_NAME + CHOICE_MAX];
    size_t length = strlen(module);
    memcpy(name, module, length + 1);
    while (!stored && choices_next(&suffixes, suffix)) {
        memcpy(name + length, suffix, strlen(suffix) + 1);
        stored = store_find(store, name);
    }
    return stored;
}

struct stored_tensor *module_weights(const struct store *store, const char *module)
{
    return module_part(store, module, WEIGHT_SUFFIXES);
}

static struct stored_tensor *claim_part(const struct matrix_reader *reader, const char *module, const char *suffixes)
{
    struct stored_tensor *stored = module_part(reader->store, module, suffixes);
    if (stored)
        stored->claimed = stored->in_matrix = true;
    return stored;
}

#define fail_at(err, stored) fail_in(err, "%s: %s", (stored)->file->path, (stored)->name)

/* A convolution's weights have a dimension of 1 in the middle. */
static struct shape squeezed(const struct shape *shape)
{
    struct shape result = shape_of(0, 1, 1, 1);
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] != 1)
            result.dims[result.rank++] = shape->dims[i];
    return result;
}

bool floats_bind(struct stored_tensor *stored, struct shape shape, bool transposed, struct view *views,
                 struct error *err)
{
    const int64_t *dims = shape.dims;
    struct shape expected = transposed ? shape_of(shape.rank, dims[1], dims[0], dims[2]) : shape;
    struct shape found = squeezed(&stored->shape), wanted = squeezed(&expected);
    stored->claimed = true;
    if (!type_is_float(stored->type))
        return fail(err, "is %s; expected F32, F16 or BF16", stored->dtype) || fail_at(err, stored);
    if (!shape_equal(&found, &wanted))
        return fail(err, "expected %s, found %s", shape_text(&expected).text, shape_text(&stored->shape).text) ||
               fail_at(err, stored);
    for (int64_t i = 0; i < dims[2]; i++)
        views[i] = (struct view){
            .file = stored->file,
            .offset = stored->offset + type_bytes(stored->type, i * dims[0] * dims[1]),
            .type = stored->type,
            .rows = dims[1],
            .columns = dims[0],
            .transposed_stride = transposed ? dims[1] : 0,
        };
    return true;
}

static bool find_form(struct found *found, struct error *err)
{
    const struct stored_tensor *codes = found->arrays[PACKED_CODES];
    error_set(err, false, "is %s, which is no supported form of weights", codes->dtype);
    for (const struct form *form = forms; form < forms + COUNT_OF(forms); form++) {
        if (!choices_have(form->codes, span_of(codes->name + strlen(found->module))) ||
            !choices_have(form->code_types, span_of(codes->dtype)))
            continue;
        struct stored_tensor *scales = module_part(found->reader->store, found->module, form->scales);
        if (scales && choices_have(form->scale_types, span_of(scales->dtype))) {
            found->form = form;
            found->arrays[PACKED_SCALES] = claim_part(found->reader, found->module, form->scales);
            found->matrix.format = form->format;
            found->matrix.format.scale_type = scales->type == TYPE_U8 ? TYPE_F8_E8M0 : scales->type;
            return true;
        }
        error_set(err, false, "is %s, but its scales, %s%.*s, are missing or of another type", codes->dtype,
                  found->module, (int)strcspn(form->scales, "|"), form->scales);
    }
    return false;
}

static bool find_bits(struct found *found, struct error *err)
{
    struct packed_format *format = &found->matrix.format;
    const struct packing *packing = &found->reader->packing;
    const struct stored_tensor *codes = found->arrays[PACKED_CODES];
    if (format->layout == LAYOUT_GPTQ && packing->qweight == QWEIGHT_UNKNOWN)
        return fail(err, "config.json does not say whether it is GPTQ or AWQ");
    if (format->layout == LAYOUT_GPTQ && packing->qweight == QWEIGHT_AWQ) {
        format->layout = LAYOUT_AWQ;
        format->name = "AWQ";
        format->bits = 4;
    }
    int64_t bits = format->bits ? format->bits : 8 * codes->bytes / shape_size(&found->shape);
    if (bits != 4 && bits != 8)
        return fail(err, "%s of %s is not a matrix of %s in 4-bit or 8-bit codes", shape_text(&codes->shape).text,
                    codes->dtype, shape_text(&found->shape).text);
    format->bits = (int)bits;
    format->name = format->name ? format->name : bits == 4 ? "INT4" : "INT8";
    return true;
}

static bool try_block(struct found *found, struct scale_block block)
{
    const struct shape *scales = &found->arrays[PACKED_SCALES]->shape;
    const int64_t *dims = found->shape.dims;
    struct packed_format *format = &found->matrix.format;
    int64_t groups = divide_up(dims[0], block.columns), rows = divide_up(dims[1], block.rows);
    format->group = block.columns;
    format->block_rows = block.rows;
    if (format->layout != LAYOUT_ROWS)
        return block.rows == 1 && shape_size(scales) == groups * rows * dims[2] && scales->dims[0] == rows;
    return shape_size(scales) == groups * rows * dims[2] && (groups == 1 || scales->dims[0] == groups);
}

/* An edge block may be short, so only the config can tell the size of blocks that span rows. */
static bool find_block(struct found *found, struct error *err)
{
    const struct packing *packing = &found->reader->packing;
    const struct stored_tensor *scales = found->arrays[PACKED_SCALES];
    int64_t columns = found->shape.dims[0], rows = found->shape.dims[1], fixed = found->form->format.group;
    int64_t groups = MAX(shape_size(&scales->shape) / rows / found->shape.dims[2], 1);
    bool ok = fixed && try_block(found, (struct scale_block){1, fixed});
    for (int i = 0; !ok && !fixed && i < packing->block_count; i++)
        ok = try_block(found, packing->blocks[i]);
    if (!ok && !fixed && columns % groups == 0)
        ok = try_block(found, (struct scale_block){1, columns / groups}) ||
             try_block(found, (struct scale_block){rows, columns});
    return ok || fail(err, "its scales are %s, which fits no block or group size of config.json for a matrix of %s",
                      shape_text(&scales->shape).text, shape_text(&found->shape).text);
}

static bool find_zeros(struct found *found, struct error *err)
{
    const struct packing *packing = &found->reader->packing;
    struct packed_format *format = &found->matrix.format;
    struct stored_tensor *zeros = claim_part(found->reader, found->module, found->form->zeros);
    bool gptq = format->layout == LAYOUT_GPTQ;
    if (gptq && packing->symmetric)
        return true;
    if (!zeros)
        return (!gptq && format->layout != LAYOUT_AWQ) || fail(err, "its zero points, qzeros, are missing");
    found->arrays[PACKED_ZEROS] = zeros;
    format->zeros = gptq && packing->zeros_less_one                           ? ZEROS_LESS_ONE
                    : zeros->type == TYPE_I8 && format->layout == LAYOUT_ROWS ? ZEROS_BYTES
                                                                              : ZEROS_PACKED;
    return true;
}

static bool find_groups(struct found *found, struct error *err)
{
    const struct packing *packing = &found->reader->packing;
    const struct stored_tensor *groups = claim_part(found->reader, found->module, ".g_idx|.weight_g_idx");
    bool gptq = found->matrix.format.layout == LAYOUT_GPTQ;
    if (!groups)
        return !gptq || !packing->reordered || fail(err, "config.json has desc_act, but its g_idx is missing");
    found->matrix.groups = (struct place){groups->file, groups->offset};
    found->matrix.reordered = !gptq || packing->reordered;
    return (groups->type == TYPE_I32 && shape_size(&groups->shape) == found->shape.dims[0] &&
            packed_is_integer(&found->matrix.format)) ||
           fail(err, "its g_idx is not one I32 for each column");
}

static bool check_arrays(const struct found *found, struct error *err)
{
    struct packed_shape shape = {&found->matrix.format, found->shape.dims[1], found->shape.dims[0]};
    const struct shape *codes = &found->arrays[PACKED_CODES]->shape;
    int64_t lines = shape.format->layout == LAYOUT_ROWS ? shape.rows : packed_slab(shape, PACKED_CODES, 0, 0).lines;
    int outer = codes->rank - (found->shape.rank > 2 ? 2 : 1);
    bool ok = packed_fits(shape) && outer > 0 && codes->dims[outer] == lines;
    for (enum packed_array array = 0; ok && array < PACKED_ARRAYS; array++)
        ok = !found->arrays[array] || found->arrays[array]->bytes == packed_bytes(shape, array) * found->shape.dims[2];
    return ok || fail(err, "%s, with its scales and zero points, is not a matrix of %s in %s", shape_text(codes).text,
                      shape_text(&found->shape).text, shape.format->name);
}

/* ModelOpt multiplies by its global scale, and compressed-tensors divides. */
static bool read_factor(const struct found *found, float *factor, struct error *err)
{
    const struct stored_tensor *global =
        claim_part(found->reader, found->module, ".weight_scale_2|.weight_global_scale");
    if (!global || global->type != TYPE_F32 || global->bytes != sizeof *factor)
        return fail(err, "its weight_global_scale or weight_scale_2 is missing, or is not one F32");
    if (!file_read(global->file, global->offset, sizeof *factor, factor, err))
        return false;
    *factor = span_ends(span_of(global->name), "_2") ? *factor : 1 / *factor;
    return isnormal(*factor) || fail(err, "its global scale is zero or not finite; the file is broken");
}

static bool packed_bind(struct found *found, struct view *views, struct error *err)
{
    float factor = 0;
    struct packed_shape shape = {&found->matrix.format, found->shape.dims[1], found->shape.dims[0]};
    if (!find_form(found, err) || !find_bits(found, err) || !find_block(found, err) || !find_zeros(found, err) ||
        !find_groups(found, err) || !check_arrays(found, err) ||
        (shape.format->scale_type == TYPE_F8_E4M3 && !read_factor(found, &factor, err)))
        return fail_at(err, found->arrays[PACKED_CODES]);

    for (int64_t i = 0; i < found->shape.dims[2]; i++) {
        struct packed_matrix *matrix = arena_copy(found->reader->arena, &found->matrix, sizeof *matrix);
        for (enum packed_array array = 0; array < PACKED_ARRAYS; array++)
            if (found->arrays[array])
                matrix->arrays[array] = (struct place){found->arrays[array]->file,
                                                       found->arrays[array]->offset + i * packed_bytes(shape, array)};
        views[i] = view_of_packed(matrix, shape.rows, shape.columns);
        views[i].factor = factor;
    }
    const char *unread = UNREAD_SUFFIXES;
    for (char suffix[CHOICE_MAX]; choices_next(&unread, suffix);)
        claim_part(found->reader, found->module, suffix);
    return true;
}

bool matrix_bind(const struct matrix_reader *reader, const char *module, struct shape shape, bool transposed,
                 struct view *views, struct error *err)
{
    struct stored_tensor *weights = claim_part(reader, module, WEIGHT_SUFFIXES);
    if (type_is_float(weights->type))
        return floats_bind(weights, shape, transposed, views, err);
    return packed_bind(&(struct found){reader, module, shape, .arrays = {weights}}, views, err);
}
