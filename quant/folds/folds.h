/* Activation-aware scaling. A fold multiplies the columns of every matrix that reads a value, and divides the norm gain
 * or the rows that make the value, so the model computes what it did before. */
#ifndef INGOT_QUANT_FOLDS_FOLDS_H
#define INGOT_QUANT_FOLDS_FOLDS_H

#include "common/reporter.h"
#include "quant/importance.h"

#define MAX_FOLD_READERS 13
#define ALL_EXPERTS (-1)

enum fate {
    FATE_ABSENT, /* the runtime takes it from elsewhere */
    FATE_KEPT,   /* its codes are copied */
    FATE_FLOATS,
    FATE_SOLVED,
};

/* What the output makes of a tensor. */
struct fold_target {
    enum fate fate;
    enum type type;           /* TYPE_NONE if it is solved on `grid` */
    struct integer_grid grid; /* of each of `parts` runs of columns */
    int parts;
    float shift; /* a gain is stored less this */
};

struct fold {
    const struct tensor *source, *bias; /* the bias may be NULL */
    int64_t first_row;                  /* of the source, for channel 0 */
    int expert;                         /* if the fold lies inside one, or ALL_EXPERTS */
    const struct tensor *readers[MAX_FOLD_READERS];
    int reader_count;

    /* The readers' columns are heads, and `sharing` heads in a row read the same channels. */
    int64_t channels, columns, head_size, sharing;

    float *energies; /* for each column, its mean square input times any constant; NULL if it was not measured */
    float *scales;   /* for each channel; NULL to leave the fold out */
};

static inline int64_t fold_channel(const struct fold *fold, int64_t column)
{
    return column / (fold->head_size * fold->sharing) * fold->head_size + column % fold->head_size;
}

static inline bool fold_is_in_norm(const struct fold *fold)
{
    return role_traits[fold->source->role].rows == D_ONE;
}

/* The views of a source or a reader that the fold touches. */
struct view_run {
    int first, count;
};

static inline struct view_run fold_views(const struct fold *fold, const struct tensor *tensor)
{
    return fold->expert == ALL_EXPERTS ? (struct view_run){0, tensor->view_count} : (struct view_run){fold->expert, 1};
}

/* The model's tensors must not move while it is in use. */
struct folding {
    struct model *model;
    struct fold_target *targets; /* one for each of the model's tensors; the folding owns them */
    struct fold *folds;
    int count;
    int blocked; /* folds that are left out, since they would change codes that are kept */
};

static inline const struct fold_target *folding_target(const struct folding *folding, const struct tensor *tensor)
{
    return &folding->targets[tensor - folding->model->tensors];
}

/* Lists the declared folds that lie inside the output and reach a matrix that is solved. Having none is an error. */
bool folding_find(struct folding *folding, struct error *err);

/* Gives one view's sums of squared inputs, or leaves `*measured` false. */
struct energy_source {
    bool (*read)(struct energy_source *source, const struct tensor *tensor, int view, float *values, bool *measured,
                 struct error *err);
};

/* These fill in the folds' energies: from any source, and from an importance matrix. */
bool folding_measure(struct folding *folding, struct energy_source *source, struct error *err);
bool folding_read_imatrix(struct folding *folding, const struct importance *importance, struct error *err);

/* Gives scales to the folds that lower the solver's error. */
bool folding_choose(struct folding *folding, enum isa isa, const struct reporter *reporter, struct error *err);

/* Lays the scales over the views of the model's tensors and linear layers. Returns how many folds had scales. */
int folding_apply(struct folding *folding);

void folding_free(struct folding *folding);

#endif
