#include "converters/reader.h"

#include "common/memory.h"

bool model_open(struct model *model, const char *path, const struct read_options *options, struct error *err)
{
    model->path = alloc_printf("%s", path);
    model->is_checkpoint = path_is_folder(path);
    return model->is_checkpoint ? checkpoint_open(model, options, err) : gguf_open(model, options, err);
}
