#include "converters/kt/folder.h"

#include <stdio.h>

struct amx_shape kt_part_shape(struct kt_format format, const struct tensor *tensor)
{
    bool by_columns = tensor->role == T_EXP_DOWN;
    return (struct amx_shape){format.bits, tensor->shape.dims[1] / (by_columns ? 1 : format.pools),
                              tensor->shape.dims[0] / (by_columns ? format.pools : 1)};
}

struct kt_name kt_name(enum role role, int layer, int expert, int part, bool of_scales)
{
    struct kt_name name;
    snprintf(name.text, sizeof name.text, "blk.%d.%s.%d.numa.%d.%s", layer, role_traits[role].name, expert, part,
             of_scales ? "scale" : "weight");
    return name;
}

bool kt_check(struct kt_format format, const struct model *model, struct error *err)
{
    const struct hparams *hp = &model->hp;
    int unit = amx_unit(format.bits), units = hp->expert_ff / unit;
    if (!hp->experts)
        return fail(err, "%s: has no routed experts, and %s holds nothing else", model->path, kt_method(format));
    if (hp->embd % unit || hp->expert_ff % unit)
        return fail(err, "%s: %s needs widths that are multiples of %d, but the model's is %d and its experts' %d",
                    model->path, kt_method(format), unit, hp->embd, hp->expert_ff);
    if (units % format.pools == 0)
        return true;
    error_set(err, false, "%s: %s cannot cut experts of width %d for %d thread pools; --threadpool-count can be",
              model->path, kt_method(format), hp->expert_ff, format.pools);
    for (int pools = 1; pools <= units; pools++)
        if (units % pools == 0)
            error_append(err, "%s %d", pools > 1 ? "," : "", pools);
    return false;
}
