/* The expert folder that kt-kernel loads for AMXINT4 and AMXINT8.
 *
 * Each expert is cut into one part for each of the server's thread pools: gate and up by rows, down by columns. A part
 * is a matrix in the layout of formats/layout/amx.h, stored in safetensors files as
 *
 *     blk.LAYER.ffn_{gate,up,down}_exps.EXPERT.numa.PART.weight     I8, flat
 *     blk.LAYER.ffn_{gate,up,down}_exps.EXPERT.numa.PART.scale      F32, one for each row */
#ifndef INGOT_CONVERTERS_KT_FOLDER_H
#define INGOT_CONVERTERS_KT_FOLDER_H

#include "common/output.h"
#include "formats/layout/amx.h"
#include "formats/model/model.h"

struct kt_format {
    int bits, pools;
};

static inline const char *kt_method(struct kt_format format)
{
    return amx_name(format.bits);
}

/* Refuses a model without experts, and sizes that kt-kernel cannot load; it lists the pool counts that it can. */
bool kt_check(struct kt_format format, const struct model *model, struct error *err);

/* Of one part of one expert. */
struct amx_shape kt_part_shape(struct kt_format format, const struct tensor *tensor);

struct kt_name {
    char text[GGUF_MAX_NAME + 48];
};
struct kt_name kt_name(enum role role, int layer, int expert, int part, bool of_scales);

/* Replaces the routed experts of `model` with the folder's. The width and the pool count are found from its tensors. */
bool kt_overlay(struct model *model, const char *folder, struct error *err);

/* Writes one file for each layer. */
struct kt_writer {
    struct kt_format format;
    const struct model *model;
    char *folder;
    bool made_folder;
    struct output output;
    int64_t *data_at; /* in each file */
};

/* Names and sizes the files. Nothing is created yet. */
void kt_writer_plan(struct kt_writer *writer, struct kt_format format, const struct model *model, const char *folder);

/* Creates the folder and the partial files. A folder with other safetensors files is refused, as kt-kernel would load
 * those too. */
bool kt_writer_start(struct kt_writer *writer, struct error *err);

/* Places the packed codes and the scales of `rows` rows of a part. `first_row` is a multiple of amx_unit. */
bool kt_writer_put(struct kt_writer *writer, const struct tensor *tensor, int expert, int part, int64_t first_row,
                   int64_t rows, const uint8_t *packed, const float *scales, struct error *err);

void kt_writer_close(struct kt_writer *writer);

#endif
