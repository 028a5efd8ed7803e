/* The outputs that are folders of safetensors: KTransformers' expert folders, and packed checkpoints for servers. */
#ifndef INGOT_CONVERTERS_FOLDER_FOLDER_H
#define INGOT_CONVERTERS_FOLDER_FOLDER_H

#include "common/output_job.h"
#include "converters/folder/shards.h"
#include "formats/model/model.h"

#define WHOLE_ROW MAX_DIMENSION /* as a group size */
#define DEFAULT_POOLS 2         /* as the server's */

struct folder_type {
    struct packed_format format; /* with the type's name, and its default group */
    const char *codes, *scales;  /* suffixes of a module's name */
    bool experts_only;           /* an expert folder, not a checkpoint */
    bool avoids_lowest;          /* kt-kernel's AVX-512 kernels get the sign of the lowest code wrong */
    bool signed_scales;          /* the solver may use negative scales */
    const char *groups;          /* the sizes that can be chosen; "-1" is a whole row */
};

/* Ends with a NULL name. */
extern const struct folder_type folder_types[];

/* By name, in any case; NULL if there is none. */
const struct folder_type *folder_type_find(const char *name);

/* What the user chose. 0 takes the default. */
struct folder_request {
    const struct folder_type *type;
    int bits, group, pools, tensor_parallel;
    bool experts_only;
    int64_t max_shard_bytes;
};

/* One matrix or tensor of the source, and where it goes. */
struct folder_item {
    const struct view *view;
    const struct tensor *tensor; /* which gives its importance; NULL for a tensor that is only copied */
    int expert;
    const char *name; /* in the source, unless it is an expert */

    enum type type;                 /* TYPE_NONE if it is packed */
    struct slot slots[2];           /* of the values, or of the codes and the scales */
    struct slot shape_slot;         /* compressed-tensors' weight_shape; at offset 0 if there is none */
    int64_t stored_rows, first_row; /* its place in a stored matrix that it may share */
    int row_parts, column_parts;    /* an AMX matrix is cut into several */
    int64_t part_bytes;             /* from one part to the next */
};

struct folder {
    struct folder_request request; /* with the defaults filled in */
    struct packed_format format;
    const struct model *model;
    struct shard_set shards;
    struct folder_item *items;
    int64_t item_count;
    enum type float_type; /* the one that a checkpoint's config names */
    bool legacy_marlin;
    struct arena arena;
};

/* Checks that the runtime can load the model in this form, and lays out the files. Nothing is created yet. */
bool folder_lay_out(struct folder *folder, const struct model *model, struct folder_request request, const char *path,
                    const struct reporter *reporter, struct error *err);

bool folder_start(struct folder *folder, struct output_job *job, struct error *err);

/* Places `count` rows from `first` of one part of a packed item, as packed_put_codes and packed_put_scales made them.
 */
bool folder_put_packed(struct folder *folder, const struct folder_item *item, int part, int64_t first, int64_t count,
                       const uint8_t *codes, const uint8_t *scales, struct error *err);

void folder_close(struct folder *folder);

/* For the two kinds of folder. The first adds the arrays of `matrices` stacked matrices, or with 0 of a plain one, and
 * points the item at the first. */
void folder_add_arrays(struct folder *folder, const char *module, int64_t rows, int64_t columns, int matrices,
                       struct folder_item *item);
struct folder_item folder_packed_item(const struct view *view, const struct tensor *tensor, int expert);

/* Starts a safetensors file, which records how the weights were treated. */
void folder_next_shard(struct folder *folder);

bool kt_lay_out(struct folder *folder, struct error *err);
bool served_lay_out(struct folder *folder, const struct reporter *reporter, struct error *err);

/* The pool counts with which kt-kernel can run the folder's experts, as "1, 2, 3". The caller frees the text. */
char *kt_pool_counts(const struct folder *folder);

#endif
