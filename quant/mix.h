/* llama-quantize's named mixes: which tensors get more bits than the base type. */
#ifndef INGOT_QUANT_MIX_H
#define INGOT_QUANT_MIX_H

#include "formats/model/model.h"

enum mix_condition {
    IF_ALWAYS = 1,
    IF_PICKED, /* the first and last eighth of the layers, and every third one between */
    IF_FIRST_2,
    IF_FIRST_4,
    IF_FIRST_16TH,
    IF_FIRST_8TH,
    IF_FIRST_8TH_WITH_IMATRIX,
    IF_FIRST_8TH_WITHOUT_IMATRIX,
    IF_SHARED_KV, /* at least four query heads to a key-value head */
};

struct mix_rule {
    enum mix_condition when; /* 0 for no rule */
    enum type type;
};

struct mix {
    const char *names; /* the first is its own */
    int file_type;     /* general.file_type */
    enum type base;
    struct mix_rule value[2], down[2], attention_out; /* the first rule that holds wins */
    bool raise_out_of_8_experts;
    bool needs_imatrix;
};

/* Ends with a NULL name. */
extern const struct mix mixes[];

/* By name, in any case, or by file-type number. */
bool mix_parse(const char *text, const struct mix **mix, struct error *err);

struct mix_name {
    char text[CHOICE_MAX];
};

/* "COPY" for NULL. */
struct mix_name mix_name(const struct mix *mix);

/* The type that the mix gives a matrix, before any fallback. */
enum type mix_type(const struct mix *mix, const struct model *model, const struct tensor *tensor, bool has_imatrix);

/* `type` if its blocks divide the row, or else the nearest type whose blocks do. */
enum type type_for_row(enum type type, int64_t columns);

#endif
