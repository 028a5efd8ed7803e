/* Lays an expert folder over a model. kt-kernel checks nothing when it loads one, so everything is checked here. */
#include "converters/kt/folder.h"

#include "common/memory.h"
#include "formats/safetensors.h"

#include <stdlib.h>

static bool read_files(struct model *model, const char *folder, struct store *store, struct error *err)
{
    struct name_list names = folder_list(folder, ".safetensors");
    bool ok = names.count || fail(err, "%s: is not a folder with .safetensors files", folder);
    for (int i = 0; ok && i < names.count; i++) {
        char *path = path_join(folder, names.names[i]);
        const struct file *file = file_set_open(&model->files, path, err);
        ok = file && safetensors_read(file, store, err);
        free(path);
    }
    name_list_free(&names);
    return ok;
}

static bool find_format(const struct model *model, const struct store *store, struct kt_format *format,
                        struct error *err)
{
    const struct stored_tensor *first = store_find(store, kt_name(T_EXP_GATE, 0, 0, 0, false).text);
    if (!first)
        return fail(err, "is not an AMXINT4 or AMXINT8 folder: it has no %s", kt_name(T_EXP_GATE, 0, 0, 0, false).text);
    format->pools = 1;
    while (store_find(store, kt_name(T_EXP_GATE, 0, 0, format->pools, false).text))
        format->pools++;
    int64_t weights = (int64_t)model->hp.embd * model->hp.expert_ff / format->pools;
    format->bits = shape_size(&first->shape) == weights ? 8 : 4;
    return kt_check(*format, model, err);
}

static const struct stored_tensor *claim(const struct store *store, struct kt_name name, const char *dtypes,
                                         int64_t size, struct error *err)
{
    struct stored_tensor *stored = store_find(store, name.text);
    if (!stored)
        error_set(err, false, "missing tensor %s", name.text);
    else if (!choices_have(dtypes, span_of(stored->dtype)) || shape_size(&stored->shape) != size)
        error_set(err, false, "%s: expected %" PRId64 " of %s, found %s of %s; it was made for another model",
                  name.text, size, dtypes, shape_text(&stored->shape).text, stored->dtype);
    else
        stored->claimed = true;
    return stored && stored->claimed ? stored : NULL;
}

static bool replace_views(struct tensor *tensor, const struct store *store, struct kt_format format, struct error *err)
{
    struct amx_shape shape = kt_part_shape(format, tensor);
    tensor->view_count = (int)tensor->shape.dims[2] * format.pools;
    tensor->views = alloc_resized(tensor->views, (size_t)tensor->view_count, sizeof *tensor->views);
    for (int i = 0; i < tensor->view_count; i++) {
        int expert = i / format.pools, part = i % format.pools;
        const struct stored_tensor *codes = claim(store, kt_name(tensor->role, tensor->layer, expert, part, false),
                                                  "I8|U8", amx_bytes(shape.bits, shape.rows * shape.columns), err);
        const struct stored_tensor *scales =
            codes ? claim(store, kt_name(tensor->role, tensor->layer, expert, part, true), "F32", shape.rows, err)
                  : NULL;
        if (!scales)
            return false;
        tensor->views[i] = (struct view){
            .file = codes->file,
            .offset = codes->offset,
            .type = TYPE_ROW_I8,
            .rows = shape.rows,
            .columns = shape.columns,
            .amx = {format.bits, scales->file, scales->offset},
        };
    }
    return true;
}

/* KTransformers' own converter also stores the other weights, and transposed experts for training. */
static void claim_unread(struct store *store)
{
    for (int i = 0; i < store->count; i++)
        store->tensors[i].claimed |=
            !strstr(store->tensors[i].name, ".numa.") || strstr(store->tensors[i].name, "_bwd_");
}

bool kt_overlay(struct model *model, const char *folder, struct error *err)
{
    struct kt_format format;
    struct store store = {0};
    bool ok = read_files(model, folder, &store, err) &&
              (find_format(model, &store, &format, err) || fail_in(err, "%s", folder));
    for (int i = 0; ok && i < model->tensor_count; i++)
        if (role_traits[model->tensors[i].role].per_expert)
            ok = replace_views(&model->tensors[i], &store, format, err) || fail_in(err, "%s", folder);
    claim_unread(&store);
    ok = ok && store_check_claimed(&store, model->arch->name, err);
    store_free(&store);
    return ok;
}
