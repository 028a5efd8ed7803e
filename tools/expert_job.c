/* ingot-quantize's expert folders: plan, stream and report. */
#include "tools/write_job.h"

#include "quant/expert_plan.h"

#include <stdio.h>

static bool check_options(const struct write_values *values, const struct recipe *recipe, struct kt_format format,
                          struct error *err)
{
    const struct split_options *split = &values->split;
    if (split->max_bytes || split->max_tensors || split->first_without_tensors || split->like_source)
        return fail_usage(err, "%s has one file for each layer, and takes no split option", kt_method(format));
    if (values->model_name || values->metadata || values->chat_template || values->overrides.count ||
        values->removals.count)
        return fail_usage(err, "%s has no GGUF metadata to edit", kt_method(format));
    if (recipe->rule_count || recipe->pure || recipe->leave_output || recipe->output_type != TYPE_NONE ||
        recipe->embedding_type != TYPE_NONE)
        return fail_usage(err, "%s holds only experts, all of one type, and takes no option that sets types",
                          kt_method(format));
    return true;
}

static void print_expert_plan(const struct session *session, const struct expert_plan *plan, bool dry_run)
{
    const struct kt_writer *writer = &plan->writer;
    const struct hparams *hp = &writer->model->hp;
    int64_t bytes = output_size(&writer->output),
            weights = 3 * (int64_t)hp->layers * hp->experts * hp->expert_ff * hp->embd;
    double bits = 8 * (double)bytes / (double)weights;
    if (session->json) {
        print_json(json_pack("{sb ss si sI sI sf so so}", "dry_run", dry_run, "method", kt_method(writer->format),
                             "threadpool_count", writer->format.pools, "weights", (json_int_t)weights, "bytes",
                             (json_int_t)bytes, "bits_per_weight", bits, "files", files_json(&writer->output),
                             "imatrix", coverage_json(&plan->coverage)));
        return;
    }
    printf("%s ", dry_run ? "Would write" : "Wrote");
    print_text(span_of(writer->folder), 0);
    printf(" (%d files, %.1f MB)\n%.1f M expert weights at %.2f bits per weight\n", writer->output.count,
           1e-6 * (double)bytes, 1e-6 * (double)weights, bits);
    printf("Serve the original model with: --kt-method %s --kt-threadpool-count %d --kt-weight-path ",
           kt_method(writer->format), writer->format.pools);
    print_text(span_of(writer->folder), 0);
    printf("\n");
}

bool write_experts(const struct session *session, const struct write_values *values, const struct model *model,
                   struct kt_format format, const struct recipe *recipe, const struct importance *importance,
                   const char *folder, struct error *err)
{
    struct expert_plan plan = {.writer.output.replace = values->force};
    bool ok = check_options(values, recipe, format, err) &&
              expert_plan_build(&plan, model, format, recipe, importance, folder, err);
    if (ok)
        note_coverage(session, &plan.coverage);
    ok = ok && (values->dry_run || expert_plan_run(&plan, session->isa, &session->reporter, err));
    if (ok)
        print_expert_plan(session, &plan, values->dry_run);
    expert_plan_free(&plan);
    return ok;
}
