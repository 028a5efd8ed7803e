#include "quant/mix.h"

#include "quant/lattice.h"

#include <ctype.h>
#include <stdio.h>

/* clang-format off */
#define WIDE_KV {TO_K | TO_V, EXPERTS_8, TYPE_Q8_0}
#define WIDE_ATTENTION WIDE_KV, {TO_OUT, EXPERTS_8, TYPE_Q5_K}
#define BELOW_3_BITS(raised) \
    {TO_K, EXPERTS_8, TYPE_Q4_K}, {TO_OUT, EXPERTS_8, TYPE_Q5_K}, {TO_V, SHARED_KV, TYPE_Q4_K}, \
    {TO_V, EXPERTS_FROM_4, TYPE_Q4_K}, {TO_V | TO_EMBEDDING, ALWAYS, raised}, {TO_DOWN, FIRST_DOWNS, raised}

const struct mix mixes[] = {
    {"IQ1_S",       24, TYPE_IQ1_S,   TYPE_Q5_K, {BELOW_3_BITS(TYPE_Q2_K), {TO_OUT, ALWAYS, TYPE_IQ2_XXS}}},
    {"IQ1_M",       31, TYPE_IQ1_M,   TYPE_Q5_K, {BELOW_3_BITS(TYPE_Q2_K), {TO_OUT, ALWAYS, TYPE_IQ2_XXS}}},
    {"IQ2_XXS",     19, TYPE_IQ2_XXS, TYPE_Q5_K, {BELOW_3_BITS(TYPE_Q2_K)}},
    {"IQ2_XS",      20, TYPE_IQ2_XS,  TYPE_Q5_K, {BELOW_3_BITS(TYPE_Q2_K)}},
    {"IQ2_S",       28, TYPE_IQ2_XS,  TYPE_Q5_K, {BELOW_3_BITS(TYPE_IQ3_S), {TO_OUT, ALWAYS, TYPE_IQ3_S}}},
    {"IQ2_M",       29, TYPE_IQ2_S,   TYPE_Q5_K, {BELOW_3_BITS(TYPE_IQ3_S), {TO_OUT, ALWAYS, TYPE_IQ3_S}}},
    {"Q2_K",        10, TYPE_Q2_K,    TYPE_Q6_K, {WIDE_ATTENTION, {TO_V, SHARED_KV, TYPE_Q4_K}, {TO_V | TO_OUT | TO_DOWN, ALWAYS, TYPE_Q3_K}}},
    {"Q2_K_S",      21, TYPE_Q2_K,    TYPE_Q6_K, {WIDE_KV, {TO_V, SHARED_KV, TYPE_Q4_K}, {TO_DOWN, FIRST_8TH, TYPE_Q4_K}}},
    {"IQ3_XXS",     23, TYPE_IQ3_XXS, TYPE_Q5_K, {WIDE_ATTENTION, {TO_V, SHARED_KV, TYPE_Q4_K}, {TO_V, NO_IMATRIX, TYPE_IQ3_S},
                                                  {TO_DOWN, NO_IMATRIX | FIRST_8TH, TYPE_Q4_K}, {TO_DOWN, NO_IMATRIX, TYPE_Q3_K},
                                                  {TO_OUT | TO_EMBEDDING, ALWAYS, TYPE_IQ3_S}, {TO_Q | TO_K, ALWAYS, TYPE_IQ2_S}}},
    {"IQ3_S",       26, TYPE_IQ3_S,   TYPE_Q6_K, {WIDE_ATTENTION, {TO_V, SHARED_KV, TYPE_Q4_K}}},
    {"IQ3_XS",      22, TYPE_IQ3_S,   TYPE_Q6_K, {WIDE_ATTENTION, {TO_V, SHARED_KV, TYPE_Q4_K}, {TO_Q | TO_K, ALWAYS, TYPE_IQ3_XXS},
                                                  {TO_GATE_UP, MIDDLE, TYPE_IQ3_XXS}}},
    {"IQ3_M",       27, TYPE_IQ3_S,   TYPE_Q6_K, {WIDE_ATTENTION, {TO_V | TO_OUT, ALWAYS, TYPE_Q4_K}, {TO_DOWN, FIRST_8TH, TYPE_Q4_K},
                                                  {TO_DOWN, EXPERTS_8 | PICKED, TYPE_Q4_K}}},
    {"Q3_K_S",      11, TYPE_Q3_K,    TYPE_Q6_K, {WIDE_ATTENTION}},
    {"Q3_K_M|Q3_K", 12, TYPE_Q3_K,    TYPE_Q6_K, {WIDE_ATTENTION, {TO_V, FIRST_2, TYPE_Q5_K}, {TO_DOWN, FIRST_16TH, TYPE_Q5_K},
                                                  {TO_V | TO_OUT | TO_DOWN, ALWAYS, TYPE_Q4_K}}},
    {"Q3_K_L",      13, TYPE_Q3_K,    TYPE_Q6_K, {WIDE_KV, {TO_V | TO_DOWN, ALWAYS, TYPE_Q5_K}, {TO_OUT, NOT_EXPERTS_8, TYPE_Q5_K}}},
    {"IQ4_XS",      30, TYPE_IQ4_XS,  TYPE_Q6_K, {WIDE_ATTENTION, {TO_V, SHARED_KV, TYPE_Q5_K}, {TO_DOWN, FIRST_8TH | NO_IMATRIX, TYPE_Q5_K}}},
    {"IQ4_NL",      25, TYPE_IQ4_NL,  TYPE_Q6_K, {WIDE_ATTENTION, {TO_V, SHARED_KV, TYPE_Q5_K}, {TO_DOWN, FIRST_8TH | NO_IMATRIX, TYPE_Q5_K}}},
    {"Q4_0",         2, TYPE_Q4_0,    TYPE_Q6_K, {WIDE_KV, {TO_DOWN, FIRST_8TH | IMATRIX, TYPE_Q4_1}}},
    {"Q4_1",         3, TYPE_Q4_1,    TYPE_Q6_K, {WIDE_KV}},
    {"Q4_K_S",      14, TYPE_Q4_K,    TYPE_Q6_K, {WIDE_ATTENTION, {TO_V, FIRST_4, TYPE_Q5_K}, {TO_DOWN, FIRST_8TH, TYPE_Q5_K}}},
    {"Q4_K_M|Q4_K", 15, TYPE_Q4_K,    TYPE_Q6_K, {WIDE_ATTENTION, {TO_V | TO_DOWN, PICKED, TYPE_Q6_K}}},
    {"Q5_0",         8, TYPE_Q5_0,    TYPE_Q6_K, {WIDE_KV, {TO_DOWN, FIRST_8TH | IMATRIX, TYPE_Q5_1}}},
    {"Q5_1",         9, TYPE_Q5_1,    TYPE_Q6_K, {WIDE_KV}},
    {"Q5_K_S",      16, TYPE_Q5_K,    TYPE_Q6_K, {WIDE_KV}},
    {"Q5_K_M|Q5_K", 17, TYPE_Q5_K,    TYPE_Q6_K, {WIDE_KV, {TO_V | TO_DOWN, PICKED, TYPE_Q6_K}}},
    {"Q6_K",        18, TYPE_Q6_K,    TYPE_Q6_K, {WIDE_KV}},
    {"Q8_0",         7, TYPE_Q8_0,    TYPE_Q8_0},
    {"MXFP4_MOE",   38, TYPE_MXFP4,   TYPE_Q8_0, {{TO_STACKS, ALWAYS, TYPE_MXFP4}, {TO_ANY, ALWAYS, TYPE_Q8_0}}},
    {"Q1_0",        40, TYPE_Q1_0,    TYPE_Q6_K, {WIDE_KV}},
    {"TQ1_0",       36, TYPE_TQ1_0,   TYPE_Q6_K, {WIDE_KV, {TO_EMBEDDING, ALWAYS, TYPE_Q4_K}}},
    {"TQ2_0",       37, TYPE_TQ2_0,   TYPE_Q6_K, {WIDE_KV, {TO_EMBEDDING, ALWAYS, TYPE_Q4_K}}},
    {"Q2_0",        41, TYPE_Q2_0,    TYPE_Q6_K, {WIDE_KV, {TO_EMBEDDING, ALWAYS, TYPE_Q4_K}}},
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

static int classes_of(const struct tensor *tensor)
{
    static const uint8_t classes[ROLE_COUNT] = {
        [T_EMBEDDING] = TO_EMBEDDING,
        [T_Q] = TO_Q,
        [T_K] = TO_K,
        [T_INDEX_K] = TO_K,
        [T_V] = TO_V,
        [T_QKV] = TO_V,
        [T_KV_B] = TO_V,
        [T_DELTA_QKV] = TO_V,
        [T_ATTN_OUT] = TO_OUT,
        [T_GATE] = TO_GATE_UP,
        [T_UP] = TO_GATE_UP,
        [T_GATE_UP] = TO_GATE_UP,
        [T_EXP_GATE] = TO_GATE_UP,
        [T_EXP_UP] = TO_GATE_UP,
        [T_SHARED_GATE] = TO_GATE_UP,
        [T_SHARED_UP] = TO_GATE_UP,
        [T_DOWN] = TO_DOWN,
        [T_EXP_DOWN] = TO_DOWN,
        [T_SHARED_DOWN] = TO_DOWN,
    };
    return TO_ANY | classes[tensor->role] | (tensor->shape.dims[2] > 1 ? TO_STACKS : 0);
}

static int downs_before(const struct model *model, const struct tensor *tensor)
{
    int count = 0;
    for (const struct tensor *other = model->tensors; other < tensor; other++)
        count += classes_of(other) & TO_DOWN && !other->is_bias;
    return count;
}

static int conditions_of(const struct model *model, const struct tensor *tensor, bool has_imatrix)
{
    const struct hparams *hp = &model->hp;
    int layer = tensor->layer, layers = hparams_all_layers(hp), eighth = layers / 8;
    bool middle = layer >= eighth && layer < 7 * layers / 8;
    return PICKED * (!middle || (layer - eighth) % 3 == 2) | MIDDLE * middle | FIRST_2 * (layer < 2) |
           FIRST_4 * (layer < 4) | FIRST_16TH * (layer < layers / 16) | FIRST_8TH * (layer < eighth) |
           FIRST_DOWNS * (layer < eighth && downs_before(model, tensor) < eighth) |
           (has_imatrix ? IMATRIX : NO_IMATRIX) | SHARED_KV * (hp->heads / hp->kv_heads >= 4) |
           EXPERTS_FROM_4 * (hp->experts >= 4) | (hp->experts == 8 ? EXPERTS_8 : NOT_EXPERTS_8);
}

/* What llama.cpp takes for a 70B model, whose small V it always raises. */
static bool is_70b(const struct model *model)
{
    const struct hparams *hp = &model->hp;
    return hp->layers == 80 && (strcmp(model->arch->name, "qwen2") == 0 ||
                                (strcmp(model->arch->name, "llama") == 0 && hp->kv_heads != hp->heads));
}

static bool is_below_3_bits(enum type type)
{
    return lattice_of(type) && lattice_of(type)->length == RUN;
}

enum type mix_type(const struct mix *mix, const struct model *model, const struct tensor *tensor, bool has_imatrix)
{
    if (type_is_float(mix->base))
        return tensor->role == T_INDEX_WEIGHTS ? TYPE_F32 : mix->base;
    if (tensor == model_head(model))
        return tensor->shape.dims[0] % type_traits[mix->base].block ? TYPE_Q8_0 : mix->head;

    int classes = classes_of(tensor), conditions = conditions_of(model, tensor, has_imatrix);
    enum type type = mix->base;
    for (int i = MAX_MIX_RULES - 1; i >= 0; i--)
        if (mix->rules[i].to & classes && !(mix->rules[i].when & ~conditions))
            type = mix->rules[i].type;
    bool raised = classes & TO_V && is_70b(model) && !is_below_3_bits(mix->base);
    return raised && (type == TYPE_Q3_K || type == TYPE_Q4_K) ? TYPE_Q5_K : type;
}

bool mix_needs_importance(const struct mix *mix, enum type type)
{
    return is_below_3_bits(type) || type == TYPE_IQ3_XXS ||
           (type == TYPE_Q2_K && strcmp(mix_name(mix).text, "Q2_K_S") == 0);
}

enum type type_for_row(enum type type, int64_t columns)
{
    static const enum type narrower[TYPE_COUNT] = {
        [TYPE_Q2_K] = TYPE_Q4_0, [TYPE_Q3_K] = TYPE_Q4_0,     [TYPE_Q4_K] = TYPE_Q5_0,    [TYPE_Q5_K] = TYPE_Q5_1,
        [TYPE_Q6_K] = TYPE_Q8_0, [TYPE_IQ4_XS] = TYPE_IQ4_NL, [TYPE_TQ1_0] = TYPE_Q4_0,   [TYPE_TQ2_0] = TYPE_Q4_0,
        [TYPE_Q1_0] = TYPE_Q4_0, [TYPE_Q2_0] = TYPE_Q4_0,     [TYPE_NVFP4] = TYPE_IQ4_NL,
    };
    if (columns % type_traits[type].block == 0)
        return type;
    return columns % 32 ? TYPE_F16 : lattice_of(type) ? TYPE_IQ4_NL : narrower[type];
}
