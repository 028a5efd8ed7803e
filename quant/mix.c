#include "quant/mix.h"

#include <ctype.h>
#include <stdio.h>

/* clang-format off */
const struct mix mixes[] = {
    /* names      file type, base  V                                                  down                                                  attention output, 8 experts */
    {"Q2_K",        10, TYPE_Q2_K,   {{IF_SHARED_KV, TYPE_Q4_K}, {IF_ALWAYS, TYPE_Q3_K}}, {{IF_ALWAYS, TYPE_Q3_K}},                             {IF_ALWAYS, TYPE_Q3_K}, true},
    {"Q2_K_S",      21, TYPE_Q2_K,   {{IF_SHARED_KV, TYPE_Q4_K}},                         {{IF_FIRST_8TH, TYPE_Q4_K}},                          .needs_imatrix = true},
    {"Q3_K_S",      11, TYPE_Q3_K,   {{0}},                                               {{0}},                                                {0},                    true},
    {"Q3_K_M|Q3_K", 12, TYPE_Q3_K,   {{IF_FIRST_2, TYPE_Q5_K}, {IF_ALWAYS, TYPE_Q4_K}},   {{IF_FIRST_16TH, TYPE_Q5_K}, {IF_ALWAYS, TYPE_Q4_K}}, {IF_ALWAYS, TYPE_Q4_K}, true},
    {"Q3_K_L",      13, TYPE_Q3_K,   {{IF_ALWAYS, TYPE_Q5_K}},                            {{IF_ALWAYS, TYPE_Q5_K}},                             {IF_ALWAYS, TYPE_Q5_K}},
    {"IQ4_XS",      30, TYPE_IQ4_XS, {{IF_SHARED_KV, TYPE_Q5_K}},                         {{IF_FIRST_8TH_WITHOUT_IMATRIX, TYPE_Q5_K}},          {0},                    true},
    {"IQ4_NL",      25, TYPE_IQ4_NL, {{IF_SHARED_KV, TYPE_Q5_K}},                         {{IF_FIRST_8TH_WITHOUT_IMATRIX, TYPE_Q5_K}},          {0},                    true},
    {"Q4_0",         2, TYPE_Q4_0,   {{0}},                                               {{IF_FIRST_8TH_WITH_IMATRIX, TYPE_Q4_1}}},
    {"Q4_1",         3, TYPE_Q4_1},
    {"Q4_K_S",      14, TYPE_Q4_K,   {{IF_FIRST_4, TYPE_Q5_K}},                           {{IF_FIRST_8TH, TYPE_Q5_K}},                          {0},                    true},
    {"Q4_K_M|Q4_K", 15, TYPE_Q4_K,   {{IF_PICKED, TYPE_Q6_K}},                            {{IF_PICKED, TYPE_Q6_K}},                             {0},                    true},
    {"Q5_0",         8, TYPE_Q5_0,   {{0}},                                               {{IF_FIRST_8TH_WITH_IMATRIX, TYPE_Q5_1}}},
    {"Q5_1",         9, TYPE_Q5_1},
    {"Q5_K_S",      16, TYPE_Q5_K},
    {"Q5_K_M|Q5_K", 17, TYPE_Q5_K,   {{IF_PICKED, TYPE_Q6_K}},                            {{IF_PICKED, TYPE_Q6_K}}},
    {"Q6_K",        18, TYPE_Q6_K},
    {"Q8_0",         7, TYPE_Q8_0},
    {"F16",          1, TYPE_F16},
    {"BF16",        32, TYPE_BF16},
    {"F32",          0, TYPE_F32},
    {0},
};
/* clang-format on */

struct mix_name mix_name(const struct mix *mix)
{
    struct mix_name name;
    const char *names = mix ? mix->names : "COPY";
    choices_next(&names, name.text);
    return name;
}

bool mix_parse(const char *text, const struct mix **mix, struct error *err)
{
    char wanted[CHOICE_MAX], number[16];
    snprintf(wanted, sizeof wanted, "%s", text);
    for (char *c = wanted; *c; c++)
        *c = (char)toupper((unsigned char)*c);

    *mix = NULL;
    error_set(err, true, "'%s' is not a type that can be written; these are: COPY", text);
    for (const struct mix *each = mixes; each->names; each++) {
        snprintf(number, sizeof number, "%d", each->file_type);
        if (choices_have(each->names, span_of(wanted)) || strcmp(number, wanted) == 0)
            *mix = each;
        error_append(err, " %s", mix_name(each).text);
    }
    return *mix || strcmp(wanted, "COPY") == 0;
}

static bool holds(enum mix_condition when, const struct hparams *hp, int layer, bool has_imatrix)
{
    int layers = hparams_all_layers(hp), eighth = layers / 8;
    switch (when) {
    case IF_ALWAYS:
        return true;
    case IF_PICKED:
        return layer < eighth || layer >= 7 * layers / 8 || (layer - eighth) % 3 == 2;
    case IF_FIRST_2:
        return layer < 2;
    case IF_FIRST_4:
        return layer < 4;
    case IF_FIRST_16TH:
        return layer < layers / 16;
    case IF_FIRST_8TH:
        return layer < eighth;
    case IF_FIRST_8TH_WITH_IMATRIX:
        return layer < eighth && has_imatrix;
    case IF_FIRST_8TH_WITHOUT_IMATRIX:
        return layer < eighth && !has_imatrix;
    case IF_SHARED_KV:
        return hp->heads / hp->kv_heads >= 4;
    }
    return false;
}

static enum type by_rules(const struct mix *mix, const struct mix_rule rules[2], const struct hparams *hp, int layer,
                          bool has_imatrix)
{
    for (int i = 0; i < 2; i++)
        if (holds(rules[i].when, hp, layer, has_imatrix))
            return rules[i].type;
    return mix->base;
}

/* What llama.cpp takes for a 70B model, whose small V it always raises. */
static bool is_70b(const struct model *model)
{
    const struct hparams *hp = &model->hp;
    return hp->layers == 80 && (strcmp(model->arch->name, "qwen2") == 0 ||
                                (strcmp(model->arch->name, "llama") == 0 && hp->kv_heads != hp->heads));
}

enum type mix_type(const struct mix *mix, const struct model *model, const struct tensor *tensor, bool has_imatrix)
{
    const struct hparams *hp = &model->hp;
    if (type_is_float(mix->base))
        return tensor->role == T_INDEX_WEIGHTS ? TYPE_F32 : mix->base;
    if (tensor == model_head(model))
        return mix->base == TYPE_Q8_0 || tensor->shape.dims[0] % type_traits[mix->base].block ? TYPE_Q8_0 : TYPE_Q6_K;

    switch (tensor->role) {
    case T_V:
    case T_KV_B:
    case T_DELTA_QKV:
    case T_QKV: {
        enum type type = by_rules(mix, mix->value, hp, tensor->layer, has_imatrix);
        bool raised = is_70b(model) && (type == TYPE_Q3_K || type == TYPE_Q4_K);
        return hp->experts == 8 ? TYPE_Q8_0 : raised ? TYPE_Q5_K : type;
    }
    case T_K:
    case T_INDEX_K:
        return hp->experts == 8 ? TYPE_Q8_0 : mix->base;
    case T_ATTN_OUT:
        if (hp->experts == 8)
            return mix->raise_out_of_8_experts ? TYPE_Q5_K : mix->base;
        return mix->attention_out.when ? mix->attention_out.type : mix->base;
    case T_DOWN:
    case T_EXP_DOWN:
    case T_SHARED_DOWN:
        return by_rules(mix, mix->down, hp, tensor->layer, has_imatrix);
    default:
        return mix->base;
    }
}

enum type type_for_row(enum type type, int64_t columns)
{
    static const enum type narrower[TYPE_COUNT] = {
        [TYPE_Q2_K] = TYPE_Q4_0, [TYPE_Q3_K] = TYPE_Q4_0, [TYPE_Q4_K] = TYPE_Q5_0,
        [TYPE_Q5_K] = TYPE_Q5_1, [TYPE_Q6_K] = TYPE_Q8_0, [TYPE_IQ4_XS] = TYPE_IQ4_NL,
    };
    if (columns % type_traits[type].block == 0)
        return type;
    return columns % 32 ? TYPE_F16 : narrower[type];
}
