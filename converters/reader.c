#include "converters/reader.h"

bool model_open(struct model *model, const char *path, const struct read_options *options, struct error *err)
{
    struct adapter adapter = {0};
    model->path = alloc_printf("%s", path);
    model->is_checkpoint = path_is_folder(path);
    if (adapter_is_folder(path))
        return fail(err, "%s: is a LoRA adapter; name its base model, and pass this folder to --lora", path);
    /* A GGUF's files come first, so that a file's place among them is its shard's number. */
    bool ok = (model->is_checkpoint || gguf_open(model, options, err)) &&
              (!options->adapter || adapter_open(&adapter, options->adapter, &model->files, err)) &&
              (!model->is_checkpoint || checkpoint_open(model, options, &adapter, err)) &&
              (!options->adapter || adapter_merge(&adapter, model, err));
    adapter_close(&adapter);
    return ok;
}
