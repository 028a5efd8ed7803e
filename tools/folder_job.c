/* ingot-quantize's folders: plan, stream and report. */
#include "tools/write_job.h"

#include "quant/folder_plan.h"
#include "tools/calibration_report.h"
#include "tools/fold_job.h"
#include "tools/resume.h"

#include <stdio.h>
#include <stdlib.h>

static bool check_options(const struct write_values *values, const struct recipe *recipe,
                          const struct folder_type *type, struct error *err)
{
    const struct split_options *split = &values->split;
    const char *name = type->format.name;
    if (split->max_tensors || split->first_without_tensors || split->like_source ||
        (split->max_bytes && type->experts_only))
        return fail_usage(err,
                          type->experts_only ? "%s has one file for each layer, and takes no split option"
                                             : "%s takes no split option but --split-max-size",
                          name);
    if (values->model_name || values->metadata || values->chat_template || values->overrides.count ||
        values->removals.count || values->no_predictors)
        return fail_usage(err, "%s has no GGUF metadata to edit", name);
    if (recipe->rule_count || recipe->pure || recipe->leave_output || recipe->output_type != TYPE_NONE ||
        recipe->embedding_type != TYPE_NONE)
        return fail_usage(err, "%s packs all its matrices alike, and takes no option that sets types", name);
    return true;
}

static int64_t count_weights(const struct folder *folder)
{
    int64_t weights = 0;
    for (int64_t i = 0; i < folder->item_count; i++)
        weights += folder->items[i].view->rows * folder->items[i].view->columns;
    return weights;
}

/* One entry for each linear layer, and for each stack of experts. */
static json_t *items_json(const struct folder *folder)
{
    json_t *list = json_array();
    for (const struct folder_item *item = folder->items; item < folder->items + folder->item_count; item++)
        if (item->tensor && item->expert == 0)
            json_array_append_new(list,
                                  route_json(item->name ? item->name : item->tensor->name, item->view,
                                             item->type == TYPE_NONE ? folder->format.name : type_name(item->type),
                                             folder_item_route(folder, item)));
    return list;
}

static void print_kt_flags(const struct folder *folder, const char *start, int pools)
{
    printf("%s --kt-method %s --kt-threadpool-count %d --kt-weight-path ", start, folder->format.name, pools);
    print_text(span_of(folder->shards.folder), 0);
    printf("\n");
}

static void print_serving(const struct folder *folder)
{
    const struct packed_format *format = &folder->format;
    if (folder->request.type->experts_only) {
        print_kt_flags(folder, "Serve the original model with:", folder->request.pools);
        if (format->layout == LAYOUT_ROWS)
            printf("On a CPU without AVX-512, kt-kernel runs RAWINT4 with one pool at most; use GPTQ_INT4 there\n");
        return;
    }
    if (format->layout == LAYOUT_MARLIN)
        return;
    printf("Serve it with: vllm serve ");
    print_text(span_of(folder->shards.folder), 0);
    printf(" --tensor-parallel-size %d\n", folder->request.tensor_parallel);
    if (format->codes == CODES_E4M3 && folder->model->hp.experts) {
        char *counts = kt_pool_counts(folder);
        print_kt_flags(folder, "Or, for KTransformers, with:", 1);
        printf("The thread pool count can be %s\n", counts);
        free(counts);
    }
}

static void print_folder_plan(const struct session *session, const struct folder_plan *plan,
                              const struct write_values *values)
{
    bool dry_run = values->dry_run;
    const struct folder *folder = &plan->folder;
    const struct output *output = &folder->shards.output;
    int64_t bytes = output_size(output), weights = count_weights(folder), group = folder->format.group;
    double bits = 8 * (double)bytes / (double)weights;
    if (session->json) {
        print_json(json_pack(
            "{sb ss so sI sI sI sf so so so so}", "dry_run", dry_run, "method", folder->format.name, "threadpool_count",
            folder->request.type->experts_only ? json_integer(folder->request.pools) : json_null(), "group_size",
            (json_int_t)(group == WHOLE_ROW ? -1 : group), "weights", (json_int_t)weights, "bytes", (json_int_t)bytes,
            "bits_per_weight", bits, "files", files_json(output), "imatrix", coverage_json(&plan->coverage), "tensors",
            items_json(folder), "calibration", calibration_json(values->calibration)));
        return;
    }
    printf("%s ", dry_run ? "Would write" : "Wrote");
    print_text(span_of(folder->shards.folder), 0);
    printf(" (%d files, %.1f MB)\n%.1f M %sweights at %.2f bits per weight\n", output->count, 1e-6 * (double)bytes,
           1e-6 * (double)weights, folder->request.type->experts_only ? "expert " : "", bits);
    print_calibration(values->calibration, bytes);
    print_serving(folder);
}

static void note_plan(const struct session *session, const struct folder_plan *plan)
{
    const struct folder *folder = &plan->folder;
    route_log_note_plan(&plan->routes, &session->reporter);
    note_coverage(session, &plan->coverage);
    if (folder->format.layout == LAYOUT_MARLIN)
        report_note(&session->reporter,
                    "the tiles go into %s, which no current server loads; W%dA16 is what they tile at load",
                    folder->legacy_marlin ? "Marlin's legacy format" : "Ingot's own container", folder->format.bits);
}

static bool run_plan(const struct session *session, const struct write_values *values, struct folder_plan *plan,
                     struct error *err)
{
    struct output_job job = resume_job(session, values, plan->folder.model);
    return output_job_end(&job, folder_plan_run(plan, calibration_of(values), &job, session->isa, err), err);
}

bool write_folder(const struct session *session, const struct write_values *values, struct model *model,
                  struct folder_request request, const struct recipe *recipe, const struct importance *importance,
                  const char *path, struct error *err)
{
    struct folder_plan plan = {.folder.shards.output.replace = values->force, .rules = recipe->allowed};
    request.max_shard_bytes = values->split.max_bytes;
    bool ok = check_options(values, recipe, request.type, err) &&
              folder_lay_out(&plan.folder, model, request, path, &session->reporter, err) &&
              folder_plan_routes(&plan, importance, err) &&
              fold_for_folder((struct fold_job){session, values, model, importance, path}, &plan.folder, err);
    if (ok)
        note_plan(session, &plan);
    ok = ok && (values->dry_run || run_plan(session, values, &plan, err)) &&
         calibration_finish(values->calibration, session, path, request.type->experts_only, values->dry_run, err);
    if (ok)
        route_log_note_run(&plan.routes, &session->reporter);
    if (ok && values->share.number && !values->dry_run)
        print_share(session, values, &plan.folder.shards.output);
    else if (ok)
        print_folder_plan(session, &plan, values);
    note_written(values, path);
    folder_plan_free(&plan);
    return ok;
}
