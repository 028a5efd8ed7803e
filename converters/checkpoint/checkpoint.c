#include "converters/checkpoint/checkpoint.h"

#include "converters/vocab/import.h"

bool checkpoint_open(struct model *model, const struct read_options *options, struct error *err)
{
    struct checkpoint checkpoint = {.model = model, .folder = model->path, .options = options};

    bool ok = checkpoint_read_config(&checkpoint, err) &&
              json_read_optional(model->path, "generation_config.json", &checkpoint.generation, err);
    if (ok && options->depth != READ_VOCABULARY)
        ok = checkpoint_read_shards(&checkpoint, err) && checkpoint_bind_tensors(&checkpoint, err);
    store_free(&checkpoint.store);
    if (ok) {
        model_sort(model);
        checkpoint_read_general(&checkpoint);
        ok = vocab_import(model, checkpoint.config, checkpoint.generation, options, err);
    }
    json_decref(checkpoint.generation);
    json_decref(checkpoint.config);
    return ok;
}
