#include "quant/budget.h"

#include "converters/kt/kt.h"
#include "quant/calibrate/survey.h"
#include "quant/knapsack.h"

#include <stdlib.h>

#define TOLERANCE 0.01

/* Other types may give another split, and each file has a header. */
#define SPLIT_MARGIN 1024

static int64_t count_weights(const struct model *model)
{
    int64_t weights = 0;
    for (int i = 0; i < model->tensor_count; i++)
        weights += shape_size(&model->tensors[i].shape);
    return MAX(weights, 1);
}

const struct mix *budget_mix(struct budget budget, const struct model *model)
{
    static const struct {
        const char *name;
        double below;
    } steps[] = {{"IQ1_M", 2.0},  {"IQ2_XS", 2.5}, {"IQ2_M", 2.8}, {"Q2_K", 3.3}, {"Q3_K_M", 4.3},
                 {"Q4_K_M", 5.3}, {"Q5_K_M", 6.1}, {"Q6_K", 7.5},  {"Q8_0"}};
    double bits = budget.bytes ? 8 * (double)budget.bytes / (double)count_weights(model) : budget.bits_per_weight;
    size_t step = 0;
    while (step + 1 < COUNT_OF(steps) && bits >= steps[step].below)
        step++;
    const struct mix *mix = mixes;
    while (!choices_have(mix->names, span_of(steps[step].name)))
        mix++;
    return mix;
}

struct spending {
    struct plan *plan;
    const struct recipe *recipe;
    bool *open; /* by tensor: its type is ours to choose */
    struct sensitivity *sensitivities;
    struct knapsack_item *items;
    int64_t fixed, limit; /* bytes: outside the tensors, and in all */
};

static void add_option(struct knapsack_item *item, const struct tensor *tensor, enum type type, double cost)
{
    item->options[item->count++] =
        (struct knapsack_option){type, round_up(type_bytes(type, shape_size(&tensor->shape)), GGUF_ALIGNMENT), cost};
}

static void list_options(struct spending *spending, int index)
{
    const struct tensor *tensor = &spending->plan->model->tensors[index];
    struct knapsack_item *item = &spending->items[index];
    item->count = 0;
    if (!spending->open[index]) {
        add_option(item, tensor, spending->plan->placements[index].type, 0);
        return;
    }
    for (enum type type = 0; type < TYPE_COUNT; type++)
        if ((type_is_general(type) || type == view_float_type(tensor->views) ||
             (type == TYPE_MXFP4 && type == tensor_type(tensor))) &&
            tensor->shape.dims[0] % type_traits[type].block == 0 &&
            (!spending->recipe->for_kt || !tensor_is_experts(tensor) || kt_runs_type(type)))
            add_option(item, tensor, type,
                       route_to_type(tensor->views, type).action == ACTION_QUANTIZE
                           ? spending->sensitivities[index].kld[type]
                           : 0);
}

/* Returns the bytes in all. */
static int64_t fill(struct spending *spending, int64_t limit)
{
    int count = spending->plan->model->tensor_count;
    int64_t least = (int64_t)((1 - TOLERANCE) * (double)limit) + SPLIT_MARGIN;
    for (int i = 0; i < count; i++)
        list_options(spending, i);
    return spending->fixed + knapsack_fill(spending->items, count, least - spending->fixed, limit - spending->fixed);
}

static bool check_reachable(struct spending *spending, struct error *err)
{
    const struct model *model = spending->plan->model;
    int64_t least = fill(spending, 0);
    return least <= spending->limit ||
           fail(err, "%s: the target is below the %.3f MB, or %.2f bits per weight, that the smallest types take",
                model->path, 1e-6 * (double)least + 0.0005,
                8 * (double)(least - spending->fixed) / (double)count_weights(model) + 0.005);
}

static bool find_open(struct spending *spending, struct error *err)
{
    const struct model *model = spending->plan->model;
    if (!recipe_find_named(spending->recipe, model, spending->open, err))
        return false;
    for (int i = 0; i < model->tensor_count; i++)
        spending->open[i] = !spending->open[i] && tensor_is_matrix(&model->tensors[i]) &&
                            spending->plan->placements[i].type != TYPE_NVFP4 && /* its factors are a tensor by now */
                            model->tensors[i].shape.dims[0] % 32 == 0 && model->tensors[i].layer < model->hp.layers;
    return true;
}

static void set_limit(struct spending *spending, struct budget budget)
{
    const struct plan *plan = spending->plan;
    const struct output *output = &plan->output;
    spending->limit = budget.bytes;
    spending->fixed = budget.bytes ? (int64_t)SPLIT_MARGIN * output->count : 0;
    for (int i = 0; budget.bytes && i < output->count; i++)
        spending->fixed += (int64_t)output->files[i].start.size;
    if (!budget.bytes)
        spending->limit = (int64_t)(MIN(budget.bits_per_weight, 64) * (double)count_weights(plan->model) / 8);
}

static bool choose(struct spending *spending, const struct reporter *reporter, struct error *err)
{
    struct plan *plan = spending->plan;
    for (int i = 0; i < plan->model->tensor_count; i++)
        spending->open[i] &= spending->sensitivities[i].measured;
    if (!check_reachable(spending, err))
        return false;
    double share = (double)fill(spending, spending->limit) / (double)spending->limit;
    if (share < 1 - TOLERANCE)
        report_note(reporter, "the types fill only %.1f%% of the target; no larger choice that was tried fits",
                    100 * share);
    for (int i = 0; i < plan->model->tensor_count; i++)
        plan->wanted[i] = spending->items[i].options[spending->items[i].chosen].type;
    return true;
}

bool budget_spend(struct budget budget, struct plan *plan, const struct recipe *recipe,
                  const struct calibration *calibration, enum isa isa, const struct reporter *reporter,
                  struct error *err)
{
    size_t count = (size_t)plan->model->tensor_count;
    struct spending spending = {plan, recipe, alloc_zeroed(count, sizeof *spending.open),
                                alloc_zeroed(count, sizeof *spending.sensitivities),
                                alloc_zeroed(count, sizeof *spending.items)};
    set_limit(&spending, budget);
    bool ok = find_open(&spending, err) && check_reachable(&spending, err) &&
              survey_run(plan->model, spending.open, calibration, isa, reporter, spending.sensitivities, err) &&
              choose(&spending, reporter, err) && plan_retype(plan, err);
    free(spending.items);
    free(spending.sensitivities);
    free(spending.open);
    return ok;
}
