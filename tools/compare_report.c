#include "tools/compare_report.h"

#include "formats/model/treatment.h"

#include <math.h>
#include <stdio.h>

struct worst {
    int tensor, expert;
    double error;
};

static struct worst worst_of(const struct comparison *comparison, int index)
{
    struct worst worst = {index, 0, -1};
    for (int expert = 0; expert < comparison->model->tensors[index].shape.dims[2]; expert++) {
        double error = distance_relative(comparison->tensors[index].experts[expert]);
        if (error > worst.error)
            worst = (struct worst){index, expert, error};
    }
    return worst;
}

static json_t *tensor_json(const struct tensor *tensor, const struct tensor_distance *distance)
{
    json_t *entry = json_pack("{ss ss so sf}", "name", tensor->name, "type", tensor_type_name(tensor), "error",
                              json_from_double(distance_relative(distance->whole)), "block_error",
                              sqrt((double)distance->whole.spot.error));
    if (!tensor_is_experts(tensor))
        return entry;
    json_t *experts = json_array();
    for (int expert = 0; expert < tensor->shape.dims[2]; expert++)
        json_array_append_new(experts, json_from_double(distance_relative(distance->experts[expert])));
    json_object_set_new(entry, "expert_errors", experts);
    return entry;
}

static void print_tensor(const struct tensor *tensor, const struct tensor_distance *distance, struct worst worst)
{
    printf("%-34s %-7s %9.6f", tensor->name, tensor_type_name(tensor), distance_relative(distance->whole));
    if (tensor_is_experts(tensor))
        printf("  worst: expert %d, %.6f", worst.expert, worst.error);
    printf("\n");
}

static void print_treatment(const char *whose, const struct model *model)
{
    struct treatment treatment = treatment_of(&model->meta);
    if (treatment.folded)
        printf("The %s is folded: its weights and gains were rescaled on purpose, so a large error is no fault\n",
               whose);
    if (treatment.calibration_tokens)
        printf("The %s was calibrated on %d tokens, which raises the weights' error to lower that of the outputs\n",
               whose, treatment.calibration_tokens);
}

void print_comparison(const struct session *session, const struct comparison *comparison)
{
    const struct tensor *tensors = comparison->model->tensors;
    json_t *list = json_array();
    struct worst overall = {.error = -1};
    for (int i = 0; i < comparison->model->tensor_count; i++) {
        if (!comparison->tensors[i].compared)
            continue;
        struct worst worst = worst_of(comparison, i);
        overall = worst.error > overall.error ? worst : overall;
        if (session->json)
            json_array_append_new(list, tensor_json(&tensors[i], &comparison->tensors[i]));
        else
            print_tensor(&tensors[i], &comparison->tensors[i], worst);
    }

    double total = distance_relative(comparison->total);
    bool of_expert = tensor_is_experts(&tensors[overall.tensor]);
    struct treatment treatment = treatment_of(&comparison->model->meta);
    if (session->json) {
        print_json(json_pack("{so ss so so sb si so}", "error", json_from_double(total), "worst_tensor",
                             tensors[overall.tensor].name, "worst_expert",
                             of_expert ? json_integer(overall.expert) : json_null(), "worst_error",
                             json_from_double(overall.error), "folded", treatment.folded, "calibration_tokens",
                             treatment.calibration_tokens, "tensors", list));
        return;
    }
    json_decref(list);
    printf("\nRelative RMS error: %.6f over all matrices; at worst %.6f, in %s", total, overall.error,
           tensors[overall.tensor].name);
    if (of_expert)
        printf(", expert %d", overall.expert);
    printf("\n");
    print_treatment("model", comparison->model);
    print_treatment("reference", comparison->reference);
}
