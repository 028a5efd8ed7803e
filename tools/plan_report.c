/* A plan as text or JSON. */
#include "tools/write_job.h"

#include "tools/calibration_report.h"

#include <stdio.h>

struct totals {
    int64_t weights, tensor_bytes;
    int tensors[TYPE_COUNT];
    double bits_per_weight;
};

static int64_t planned_bytes(const struct plan *plan, int index)
{
    return type_bytes(plan->placements[index].type, shape_size(&plan->model->tensors[index].shape));
}

static struct totals add_up(const struct plan *plan)
{
    struct totals totals = {0};
    for (int i = 0; i < plan->model->tensor_count; i++) {
        totals.weights += shape_size(&plan->model->tensors[i].shape);
        totals.tensor_bytes += planned_bytes(plan, i);
        totals.tensors[plan->placements[i].type]++;
    }
    totals.bits_per_weight = 8 * (double)totals.tensor_bytes / (double)MAX(totals.weights, 1);
    return totals;
}

json_t *files_json(const struct output *output)
{
    json_t *files = json_array();
    for (const struct output_file *file = output->files; file < output->files + output->count; file++)
        json_array_append_new(
            files, json_pack("{so sI}", "path", json_from_span(span_of(file->path)), "bytes", (json_int_t)file->size));
    return files;
}

json_t *route_json(const char *name, const struct view *view, const char *type, struct route route)
{
    return json_pack("{so ss ss ss ss?}", "name", json_from_span(span_of(name)), "source_type", view_type_name(view),
                     "type", type, "action", action_name(route.action), "reason", route.why);
}

json_t *coverage_json(const struct coverage *coverage)
{
    return json_pack("{si si si si}", "matrices", coverage->matrices, "matrices_covered", coverage->matrices_covered,
                     "experts", coverage->experts, "experts_reached", coverage->experts_reached);
}

void note_coverage(const struct session *session, const struct coverage *coverage)
{
    if (coverage->matrices_covered)
        report_note(&session->reporter, "the importance matrix covers %d of %d matrices", coverage->matrices_covered,
                    coverage->matrices);
    if (coverage->experts)
        report_note(&session->reporter, "calibration reached %d of %d expert matrices", coverage->experts_reached,
                    coverage->experts);
}

json_t *plan_json(const struct plan *plan, const struct write_values *values, const char *rules_path)
{
    struct totals totals = add_up(plan);
    json_t *tensors = json_array();
    for (int i = 0; i < plan->model->tensor_count; i++) {
        const struct tensor *tensor = &plan->model->tensors[i];
        enum type type = plan->placements[i].type;
        json_t *entry = route_json(tensor->name, tensor->views, type_name(type), route_to_type(tensor->views, type));
        json_object_update_new(entry,
                               json_pack("{ss sI sb}", "wanted_type", type_name(plan->wanted[i]), "bytes",
                                         (json_int_t)planned_bytes(plan, i), "imatrix", plan->entries[i].sums != NULL));
        json_array_append_new(tensors, entry);
    }
    const struct output *output = &plan->output;
    return json_pack("{sb sI sI sf so so so so so}", "dry_run", values->dry_run, "weights", (json_int_t)totals.weights,
                     "bytes", (json_int_t)output_size(output), "bits_per_weight", totals.bits_per_weight, "files",
                     files_json(output), "imatrix", coverage_json(&plan->coverage), "tensors", tensors, "calibration",
                     calibration_json(values->calibration), "types_file",
                     rules_path ? json_from_span(span_of(rules_path)) : json_null());
}

static void print_tensor(const struct plan *plan, int index)
{
    const struct tensor *tensor = &plan->model->tensors[index];
    enum type type = plan->placements[index].type;
    print_text(span_of(tensor->name), 34);
    printf(" %16s  %-7s -> %-7s %10.2f MB  %s", shape_text(&tensor->shape).text, tensor_type_name(tensor),
           type_name(type), 1e-6 * (double)planned_bytes(plan, index),
           action_name(route_to_type(tensor->views, type).action));
    if (type != plan->wanted[index])
        printf("  (fallback from %s)", type_name(plan->wanted[index]));
    printf("\n");
}

void print_plan(const struct plan *plan, const struct write_values *values, const char *rules_path)
{
    struct totals totals = add_up(plan);
    bool dry_run = values->dry_run;
    for (int i = 0; i < plan->model->tensor_count; i++)
        if (dry_run || (rules_path && tensor_is_matrix(&plan->model->tensors[i])))
            print_tensor(plan, i);
    if (rules_path) {
        printf("%s these types, for --tensor-type-file, to ", dry_run ? "Would save" : "Saved");
        print_text(span_of(rules_path), 0);
        printf("\n");
    }
    for (int i = 0; i < plan->output.count; i++) {
        printf("%s ", dry_run ? "Would write" : "Wrote");
        print_text(span_of(plan->output.files[i].path), 0);
        printf(" (%.1f MB)\n", 1e-6 * (double)plan->output.files[i].size);
    }
    printf("%.1f M weights at %.2f bits per weight; tensors:", 1e-6 * (double)totals.weights, totals.bits_per_weight);
    const char *separator = "";
    for (enum type type = 0; type < TYPE_COUNT; type++)
        if (totals.tensors[type]) {
            printf("%s %d %s", separator, totals.tensors[type], type_name(type));
            separator = ",";
        }
    printf("%s\n", *separator ? "" : " none");
}
