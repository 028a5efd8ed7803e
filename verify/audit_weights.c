/* The limits lie well past what rounding gives on real models, and below what misplaced or damaged bytes give. */
#include "verify/audit.h"

#include "formats/model/treatment.h"
#include "verify/statistics.h"

#include <math.h>
#include <stdlib.h>

/* For relative RMS errors. */
struct limits {
    double whole;
    double over_siblings; /* times the median of a tensor's experts */

    /* Of a run of SPOT_COLUMNS, and at least BLOCK_OVER_WHOLE times the matrix's. An importance matrix can give up all
     * of a run for one weight, but the signs stay, so a run with unrelated signs has a lower limit. */
    double block, unrelated_block;
};

#define BLOCK_OVER_WHOLE 5
#define LEAST_SIBLING_ERROR 0.05

static const struct limits for_floats = {0.02, INFINITY, 0.1, 0.1};
static const struct limits for_rounded = {0.7, 3, 2, 0.8};
static const struct limits for_coarse = {1, 3, 100, 100};
static const struct limits for_calibrated = {INFINITY, INFINITY, 100, 100};
static const struct limits for_folded = {INFINITY, INFINITY, 1000, 1000};

void audit_align(struct model *reference, const struct model *model)
{
    enum role role = arch_query_scale_role(reference->arch);
    if (role != T_UNKNOWN)
        model_scale_queries(reference, role, reference->hp.attention_scale / model->hp.attention_scale);
}

static bool is_rounded(const struct tensor *tensor)
{
    return type_is_quantized(tensor_type(tensor)) || view_root(tensor->views)->packed;
}

/* With under 3 bits, or with 4 and one scale for a whole row, an outlier can wipe out its neighbours. */
static bool is_coarse(const struct tensor *tensor)
{
    const struct packed_matrix *packed = view_root(tensor->views)->packed;
    return packed ? packed->format.bits == 4 && packed->format.group >= tensor->views->columns
                  : 8 * type_bytes(tensor_type(tensor), MAX_BLOCK) < 3 * MAX_BLOCK;
}

static struct limits limits_for(const struct comparison *comparison, const struct tensor *tensor)
{
    const struct tensor *other = compare_counterpart(comparison->reference, tensor);
    struct treatment own = treatment_of(&comparison->model->meta), theirs = treatment_of(&comparison->reference->meta);
    if (own.folded || theirs.folded)
        return for_folded;
    if (!is_rounded(tensor) && !is_rounded(other))
        return for_floats;
    if (own.calibration_tokens || theirs.calibration_tokens)
        return for_calibrated;
    return is_coarse(tensor) || is_coarse(other) ? for_coarse : for_rounded;
}

static double least_norm(const struct tensor *tensor)
{
    return (double)(tensor->shape.dims[0] * tensor->shape.dims[1]) * NEGLIGIBLE_WEIGHT * NEGLIGIBLE_WEIGHT;
}

static double error_of(const struct tensor *tensor, struct distance distance)
{
    return sqrt(distance.error / fmax(distance.norm, least_norm(tensor)));
}

static double median_error(const struct tensor *tensor, const struct distance *experts)
{
    int64_t count = tensor->shape.dims[2];
    double *errors = alloc_zeroed((size_t)count, sizeof *errors);
    for (int64_t i = 0; i < count; i++)
        errors[i] = error_of(tensor, experts[i]);
    double median = quantile_of(errors, count, 0.5);
    free(errors);
    return median;
}

static void judge(const struct tensor *tensor, const char *name, struct distance distance, struct limits limits,
                  double median, json_t *findings)
{
    double error = error_of(tensor, distance), block = sqrt((double)distance.spot.error);
    double block_limit = distance.spot.unrelated ? limits.unrelated_block : limits.block;
    if (distance.norm > least_norm(tensor) && distance_is_unrelated(distance))
        audit_add(findings, "%s: is %s (error %.3g)", name,
                  distance.agreeing + distance.opposed > 0 ? "unrelated to the reference's" : "all zeros", error);
    else if (block > block_limit && block > BLOCK_OVER_WHOLE * fmin(error, median) && block > 2 * error)
        audit_add(findings, "%s: the block at row %d, column %d has an error of %.3g", name, distance.spot.row,
                  distance.spot.column, block);
    else if (error > limits.whole)
        audit_add(findings, "%s: has an error of %.3g, which rounding to %s does not explain", name, error,
                  tensor_type_name(tensor));
    else if (tensor_is_experts(tensor) && error > LEAST_SIBLING_ERROR && error > limits.over_siblings * median)
        audit_add(findings, "%s: has an error of %.3g, and its fellows %.3g", name, error, median);
}

void audit_weights(const struct comparison *comparison, json_t *findings)
{
    for (int i = 0; i < comparison->model->tensor_count; i++) {
        const struct tensor *tensor = &comparison->model->tensors[i];
        const struct tensor_distance *distance = &comparison->tensors[i];
        if (!distance->compared)
            continue;
        struct limits limits = limits_for(comparison, tensor);
        double median = median_error(tensor, distance->experts);
        for (int slice = 0; slice < tensor->shape.dims[2]; slice++) {
            char *name =
                tensor->shape.dims[2] == 1
                    ? alloc_printf("%s", tensor->name)
                    : alloc_printf("%s, %s %d", tensor->name, tensor_is_experts(tensor) ? "expert" : "head", slice);
            judge(tensor, name, distance->experts[slice], limits, median, findings);
            free(name);
        }
    }
}
