/* What kt-kernel loads as routed experts.
 *
 * For AMXINT4 and AMXINT8, each expert is cut into one part for each of the server's thread pools: gate and up by rows,
 * down by columns. A part is a module named blk.LAYER.ffn_{gate,up,down}_exps.EXPERT.numa.PART. The other methods take
 * whole experts under a checkpoint's names, and cut them as they load. */
#ifndef INGOT_CONVERTERS_KT_KT_H
#define INGOT_CONVERTERS_KT_KT_H

#include "common/reporter.h"
#include "converters/packed/matrix.h"
#include "formats/model/model.h"

struct kt_name {
    char text[MAX_MODULE_NAME];
};

struct kt_name kt_part_name(enum role role, int layer, int expert, int part);

/* Names of whole experts come in several styles. We write style 0. */
#define KT_STYLES 16
struct kt_name kt_expert_name(int style, enum role role, int layer, int expert);

/* Replaces the routed experts of `model` with the folder's. The method and the pool count are found from its tensors.
 */
bool kt_overlay(struct model *model, const char *folder, struct error *err);

/* Refuses a model whose experts kt-kernel would compute differently, whatever their type. */
bool kt_check_model(const struct model *model, struct error *err);

/* For the LLAMAFILE method, which reads a GGUF: checks the sizes, and drops the metadata that its loader fails on. */
bool kt_prepare_gguf(struct model *model, int pools, const struct reporter *reporter, struct error *err);
bool kt_runs_type(enum type type);

#endif
