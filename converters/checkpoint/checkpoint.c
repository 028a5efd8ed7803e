#include "converters/checkpoint/checkpoint.h"

#include "converters/vocab/import.h"

#include <stdlib.h>

bool checkpoint_open(struct model *model, const struct read_options *options, struct adapter *adapter,
                     struct error *err)
{
    struct checkpoint checkpoint = {.model = model, .folder = model->path, .options = options};

    bool ok = checkpoint_read_config(&checkpoint, err) &&
              json_read_optional(model->path, "generation_config.json", &checkpoint.generation, err);
    if (ok && options->depth < READ_VOCABULARY) {
        ok = checkpoint_read_shards(&checkpoint, err);
        adapter_replace_tensors(adapter, &model->store);
        ok = ok && checkpoint_bind_tensors(&checkpoint, err);
    }
    if (ok && options->depth != READ_SIZES) {
        model_sort(model);
        checkpoint_read_general(&checkpoint);
        ok = vocab_import(model, checkpoint.config, checkpoint.generation, options, err);
    }
    json_decref(checkpoint.generation);
    json_decref(checkpoint.config);
    return ok;
}

bool checkpoint_check_output(const struct model *model, const char *output, struct error *err)
{
    struct name_list files = folder_list(model->path, "");
    bool ok = true;
    for (int i = 0; ok && i < files.count; i++) {
        const char *ending = strrchr(files.names[i], '.');
        char *path = path_join(model->path, files.names[i]);
        if (ending && choices_have(".json|.txt|.model|.jinja|.md", span_of(ending)) && path_same_file(path, output))
            ok = fail(err, "%s: is the input %s; choose another output name", output, path);
        free(path);
    }
    name_list_free(&files);
    return ok;
}
