/* What the user asks of each tensor's type. */
#ifndef INGOT_QUANT_RECIPE_H
#define INGOT_QUANT_RECIPE_H

#include "common/regex.h"
#include "quant/mix.h"
#include "quant/route.h"

struct type_rule {
    char *text;
    struct regex pattern;
    enum type type;
};

/* Start from RECIPE_COPY. For a matrix, the first of these that applies wins: the embedding's and the head's own
 * types, the first matching rule, the mix. */
struct recipe {
    const struct mix *mix; /* NULL keeps the source's types */
    enum type embedding_type, output_type;
    struct type_rule *rules;
    int rule_count;
    bool pure;         /* the mix's base type everywhere */
    bool leave_output; /* output.weight keeps its type */
    struct route_rules allowed;
    bool calibrated; /* the mix has the types that it has with an importance matrix */
    bool for_kt;     /* experts get only types that kt-kernel runs */

    /* ingot-convert's treatment of packed weights, whatever the mix. */
    enum { PACKED_BY_MIX, PACKED_KEEP_FP4, PACKED_KEEP } packed;
    bool fp8_as_q8;
};

#define RECIPE_COPY ((struct recipe){.embedding_type = TYPE_NONE, .output_type = TYPE_NONE})

/* A type that can be written, by name. */
bool recipe_parse_type(const char *name, enum type *type, struct error *err);

/* `REGEX=TYPE`. The pattern is lower-cased and may match anywhere in a name. */
bool recipe_add_rule(struct recipe *recipe, const char *text, struct error *err);

/* A text file of such rules, separated by white space. */
bool recipe_add_rule_file(struct recipe *recipe, const char *path, struct error *err);

/* Fills in the type wanted for every tensor, before any fallback. A rule that matches no matrix is a usage error. */
bool recipe_apply(const struct recipe *recipe, const struct model *model, bool has_imatrix, enum type *types,
                  struct error *err);

/* Marks the tensors whose type the user has set, and not the mix. */
bool recipe_find_named(const struct recipe *recipe, const struct model *model, bool *named, struct error *err);

void recipe_free(struct recipe *recipe);

#endif
