#include "verify/container.h"

#include "converters/kt/kt.h"
#include "engine/tokenizer/tokenizer.h"
#include "formats/imatrix.h"
#include "formats/safetensors.h"
#include "quant/stream.h"
#include "verify/reference.h"

#include <stdlib.h>

static bool add_safetensors(struct container *container, const char *path, struct error *err)
{
    const struct file *file = file_set_open(&container->files, path, err);
    return file && safetensors_read(file, &container->store, err);
}

static bool open_folder(struct container *container, struct error *err)
{
    struct name_list names = folder_list(container->path, ".safetensors");
    bool ok = names.count || fail(err, "%s: has no .safetensors files", container->path);
    for (int i = 0; ok && i < names.count; i++) {
        char *path = path_join(container->path, names.names[i]);
        ok = add_safetensors(container, path, err);
        free(path);
    }
    name_list_free(&names);
    return ok;
}

bool container_open(struct container *container, const char *path, struct error *err)
{
    *container = (struct container){path, CONTAINER_SAFETENSORS};
    if (path_is_folder(path))
        return open_folder(container, err);
    if (span_ends(span_of(path), ".safetensors"))
        return add_safetensors(container, path, err);

    struct file file = {0};
    bool ok = file_open(&file, path, err), is_gguf = ok && (gguf_has_magic(&file) || span_ends(span_of(path), ".gguf"));
    file_close(&file);
    container->kind = is_gguf ? CONTAINER_GGUF : CONTAINER_OLD_IMATRIX;
    if (!ok || is_gguf)
        return ok && gguf_read_set(path, &container->files, &container->meta, &container->store, err);
    struct imatrix imatrix = {0};
    ok = imatrix_open(&imatrix, path, &container->files, err);
    container->store = imatrix.store;
    imatrix.store = (struct store){0};
    imatrix_close(&imatrix);
    return ok;
}

void container_close(struct container *container)
{
    store_free(&container->store);
    meta_free(&container->meta);
    file_set_close(&container->files);
}

static bool check_values(const struct container *container, struct stream_job job, struct error *err)
{
    const struct store *store = &container->store;
    struct view *views = alloc_zeroed((size_t)store->count + 1, sizeof *views);
    struct piece *pieces = alloc_zeroed((size_t)store->count + 1, sizeof *pieces);
    for (int i = 0; i < store->count; i++) {
        const struct stored_tensor *tensor = &store->tensors[i];
        int64_t size = shape_size(&tensor->shape), columns = tensor->shape.dims[0];
        if (tensor->type == TYPE_NONE || size <= 0)
            continue;
        views[i] = (struct view){tensor->type, 0, size / columns, columns, tensor->file, tensor->offset};
        pieces[job.piece_count++] = (struct piece){&views[i], .name = tensor->name};
    }
    job.pieces = pieces;
    bool ok = stream_check_finite(job, err);
    free(pieces);
    free(views);
    return ok;
}

static bool check_model(const char *path, const struct read_options *options, const char *experts,
                        struct stream_job job, struct error *err)
{
    struct model model = {0};
    struct tokenizer tokenizer = {0};
    job.model = &model;
    bool ok = model_open(&model, path, options, err) && (!experts || kt_overlay(&model, experts, err)) &&
              (tokenizer_open(&tokenizer, &model.meta, err) || fail_in(err, "%s", path)) &&
              stream_check_finite(job, err);
    tokenizer_close(&tokenizer);
    model_close(&model);
    return ok;
}

static bool is_known_model(const struct container *container)
{
    const char *type = meta_string(&container->meta, "general.type");
    bool known = false;
    for (const struct arch *const *arch = architectures; *arch; arch++)
        known |= strcmp((*arch)->name, meta_string(&container->meta, "general.architecture")) == 0;
    return known && container->store.count && choices_have("|model", span_of(type));
}

/* Importance matrices and stored references have readers that check more, and the first may hold NaN that is unused. */
static bool check_by_type(struct container *container, struct stream_job job, const char **what, struct error *err)
{
    struct imatrix imatrix = {0};
    struct subject *subject = alloc_zeroed(1, sizeof *subject);
    bool is_imatrix = container->kind == CONTAINER_OLD_IMATRIX ||
                      strcmp(meta_string(&container->meta, "general.type"), "imatrix") == 0;
    bool ok = is_imatrix ? imatrix_open(&imatrix, container->path, &container->files, err)
                         : container->kind != CONTAINER_GGUF || reference_open(subject, container->path, err);
    *what = is_imatrix ? "an importance matrix" : subject->states ? "a stored reference" : "a container of tensors";
    model_close(&subject->model);
    free(subject);
    imatrix_close(&imatrix);
    return ok && (is_imatrix || check_values(container, job, err));
}

bool container_validate(const char *path, const struct read_options *options, const char *experts, enum isa isa,
                        const char **what, struct error *err)
{
    struct stream_job job = {.isa = isa, .reporter = options->reporter};
    struct container container = {0};
    char *config = path_join(path, "config.json");
    bool is_model = path_exists(config) || experts || options->adapter,
         ok = is_model || container_open(&container, path, err);
    *what = "a model";
    ok = ok && (is_model || is_known_model(&container) ? check_model(path, options, experts, job, err)
                                                       : check_by_type(&container, job, what, err));
    container_close(&container);
    free(config);
    return ok;
}
