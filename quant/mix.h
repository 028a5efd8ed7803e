/* llama-quantize's named mixes: which tensors get more bits than the base type. */
#ifndef INGOT_QUANT_MIX_H
#define INGOT_QUANT_MIX_H

#include "formats/model/model.h"

/* These two are sets of bits. */
enum mix_class {
    TO_EMBEDDING = 1,
    TO_Q = 2,
    TO_K = 4,
    TO_V = 8,
    TO_OUT = 16,
    TO_GATE_UP = 32,
    TO_DOWN = 64,
    TO_STACKS = 128, /* experts, and latent attention's matrices for each head */
    TO_ANY = 256,
};

enum mix_condition {
    ALWAYS = 0,
    PICKED = 1, /* the first and last eighth of the layers, and every third one between */
    FIRST_2 = 2,
    FIRST_4 = 4,
    FIRST_16TH = 8,
    FIRST_8TH = 16,
    FIRST_DOWNS = 32, /* as many down matrices as an eighth of the layers */
    MIDDLE = 64,      /* neither the first nor the last eighth */
    IMATRIX = 128,
    NO_IMATRIX = 256,
    SHARED_KV = 512, /* at least four query heads to a key-value head */
    EXPERTS_FROM_4 = 1024,
    EXPERTS_8 = 2048,
    NOT_EXPERTS_8 = 4096,
};

struct mix_rule {
    int to, when; /* any of these classes, if all these conditions hold */
    enum type type;
};

#define MAX_MIX_RULES 8

struct mix {
    const char *names; /* the first is its own */
    int file_type;     /* general.file_type */
    enum type base, head;
    struct mix_rule rules[MAX_MIX_RULES]; /* the first that applies wins */
};

/* Ends with a NULL name. Of mixes with one base, the plainest is first. */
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

/* Whether a matrix of this type is ruined without knowing its inputs. llama-quantize refuses the same. */
bool mix_needs_importance(const struct mix *mix, enum type type);

/* `type` if its blocks divide the row, or else the nearest type whose blocks do. */
enum type type_for_row(enum type type, int64_t columns);

#endif
