/* A file holds a layer's parts in order of role, expert and part: each one's codes, then its scales. */
#include "converters/kt/folder.h"

#include "common/memory.h"
#include "formats/safetensors.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static int64_t code_bytes(struct amx_shape shape)
{
    return amx_bytes(shape.bits, shape.rows * shape.columns);
}

static int64_t part_bytes(const struct kt_writer *writer, enum role role, int layer)
{
    struct amx_shape shape = kt_part_shape(writer->format, model_weight(writer->model, role, layer));
    return code_bytes(shape) + type_bytes(TYPE_F32, shape.rows);
}

static int64_t part_offset(const struct kt_writer *writer, enum role role, int layer, int expert, int part)
{
    int64_t offset = 0, pools = writer->format.pools;
    for (enum role before = T_EXP_GATE; before < role; before++)
        offset += writer->model->hp.experts * pools * part_bytes(writer, before, layer);
    return offset + (expert * pools + part) * part_bytes(writer, role, layer);
}

/* Returns the size of the data. Headers are made again when written, so that memory holds only one. */
static int64_t make_header(const struct kt_writer *writer, int layer, struct text *header)
{
    struct safetensors_header entries = {0};
    char *pools = alloc_printf("%d", writer->format.pools);
    safetensors_describe(&entries, "method", kt_method(writer->format));
    safetensors_describe(&entries, "threadpool_count", pools);
    safetensors_describe(&entries, "source", meta_string(&writer->model->meta, "general.name"));
    free(pools);

    for (enum role role = T_EXP_GATE; role <= T_EXP_DOWN; role++) {
        struct amx_shape shape = kt_part_shape(writer->format, model_weight(writer->model, role, layer));
        for (int expert = 0; expert < writer->model->hp.experts; expert++)
            for (int part = 0; part < writer->format.pools; part++) {
                safetensors_add(&entries, kt_name(role, layer, expert, part, false).text, TYPE_I8,
                                shape_of(1, code_bytes(shape), 1, 1));
                safetensors_add(&entries, kt_name(role, layer, expert, part, true).text, TYPE_F32,
                                shape_of(1, shape.rows, 1, 1));
            }
    }
    safetensors_finish(&entries, header);
    return entries.data_bytes;
}

void kt_writer_plan(struct kt_writer *writer, struct kt_format format, const struct model *model, const char *folder)
{
    writer->format = format;
    writer->model = model;
    writer->folder = alloc_printf("%s", folder);
    writer->data_at = alloc_zeroed((size_t)model->hp.layers, sizeof *writer->data_at);
    for (int layer = 0; layer < model->hp.layers; layer++) {
        struct text header = {0};
        int64_t data = make_header(writer, layer, &header);
        char *name = alloc_printf("experts-%05d-of-%05d.safetensors", layer + 1, model->hp.layers);
        char *path = path_join(folder, name);
        writer->data_at[layer] = (int64_t)header.size;
        output_add(&writer->output, path, writer->data_at[layer] + data);
        free(path);
        free(name);
        text_free(&header);
    }
}

static bool check_no_strangers(const struct kt_writer *writer, struct error *err)
{
    struct name_list names = folder_list(writer->folder, ".safetensors");
    bool ok = true;
    for (int i = 0; ok && i < names.count; i++) {
        char *path = path_join(writer->folder, names.names[i]);
        bool ours = false;
        for (int f = 0; f < writer->output.count; f++)
            ours |= strcmp(path, writer->output.files[f].path) == 0;
        ok = ours ||
             fail(err, "%s: kt-kernel would load this too; choose a folder without other safetensors files", path);
        free(path);
    }
    name_list_free(&names);
    return ok;
}

bool kt_writer_start(struct kt_writer *writer, struct error *err)
{
    writer->made_folder = !path_is_folder(writer->folder);
    if (writer->made_folder && mkdir(writer->folder, 0777) != 0)
        return fail(err, "%s: cannot create the folder: %s", writer->folder, strerror(errno));
    bool ok = check_no_strangers(writer, err) && output_create(&writer->output, &writer->model->files, err);
    for (int layer = 0; ok && layer < writer->output.count; layer++) {
        struct text header = {0};
        make_header(writer, layer, &header);
        ok = output_write(&writer->output.files[layer], 0, header.data, (int64_t)header.size, err);
        text_free(&header);
    }
    return ok;
}

bool kt_writer_put(struct kt_writer *writer, const struct tensor *tensor, int expert, int part, int64_t first_row,
                   int64_t rows, const uint8_t *packed, const float *scales, struct error *err)
{
    struct output_file *file = &writer->output.files[tensor->layer];
    struct amx_shape shape = kt_part_shape(writer->format, tensor);
    int64_t at = writer->data_at[tensor->layer] + part_offset(writer, tensor->role, tensor->layer, expert, part);
    return output_write(file, at + amx_strip_offset(shape, first_row, 0), packed,
                        amx_bytes(shape.bits, rows * shape.columns), err) &&
           output_write(file, at + code_bytes(shape) + type_bytes(TYPE_F32, first_row), scales,
                        type_bytes(TYPE_F32, rows), err);
}

void kt_writer_close(struct kt_writer *writer)
{
    output_close(&writer->output);
    if (writer->made_folder)
        rmdir(writer->folder); /* succeeds only if a failure left it empty */
    free(writer->folder);
    free(writer->data_at);
    *writer = (struct kt_writer){0};
}
