#include "tools/write_job.h"

#include "converters/gguf/edit.h"
#include "converters/gguf/layers.h"
#include "converters/gguf/narrow.h"
#include "tools/calibration_report.h"
#include "tools/fold_job.h"
#include "tools/resume.h"

#include <stdlib.h>

#define AT(field) offsetof(struct write_values, field)

/* clang-format off */
const struct option write_options[] = {
    {"--split-max-size",        OPTION_SIZE, "SIZE",           AT(split.max_bytes),             "split into files of at most SIZE, such as 48G"},
    {"--split-max-tensors",     OPTION_INT,  "N",              AT(split.max_tensors),           "split into files of at most N tensors"},
    {"--no-tensor-first-split", OPTION_FLAG, NULL,             AT(split.first_without_tensors), "put only metadata in the first file"},
    {"--model-name",            OPTION_TEXT, "NAME",           AT(model_name),                  "set general.name"},
    {"--metadata",              OPTION_TEXT, "FILE",           AT(metadata),                    "set general.* keys from a JSON file"},
    {"--chat-template-file",    OPTION_TEXT, "FILE",           AT(chat_template),               "set the chat template"},
    {"--override-kv",           OPTION_LIST, "KEY=TYPE:VALUE", AT(overrides),                   "set a key; TYPE is int, float, bool or str"},
    {"--remove-kv",             OPTION_LIST, "KEY",            AT(removals),                    "remove a key"},
    {"--no-mtp|--no-nextn",     OPTION_FLAG, NULL,             AT(no_predictors),               "leave multi-token prediction layers out of a GGUF"},
    {"--dry-run",               OPTION_FLAG, NULL,             AT(dry_run),                     "print the plan and write nothing"},
    {0},
};
/* clang-format on */

/* These come before narrowing, which checks the name. */
static bool describe(const struct write_values *values, struct meta *meta, struct error *err)
{
    if (values->metadata && !edit_from_json(meta, values->metadata, err))
        return false;
    if (values->model_name)
        meta_set_string(meta, "general.name", span_of(values->model_name));

    struct text text = {0};
    bool ok = !values->chat_template || chat_template_load(values->chat_template, &text, err);
    if (ok && values->chat_template)
        meta_set_string(meta, "tokenizer.chat_template", text_span(&text));
    text_free(&text);
    return ok;
}

/* These come last, so that they have the last word. */
static bool edit_keys(const struct write_values *values, struct meta *meta, struct error *err)
{
    bool ok = true;
    for (int i = 0; ok && i < values->removals.count; i++)
        ok = edit_remove(meta, values->removals.words[i], err);
    for (int i = 0; ok && i < values->overrides.count; i++)
        ok = edit_override(meta, values->overrides.words[i], err);
    return ok;
}

static void note_plan(const struct session *session, const struct write_values *values, const struct plan *plan,
                      const struct mix *among_several)
{
    int fallbacks = 0, oversized = 0;
    for (int i = 0; i < plan->model->tensor_count; i++)
        fallbacks += plan->wanted[i] != plan->placements[i].type;
    for (int i = 0; values->split.max_bytes && i < plan->output.count; i++)
        oversized += plan->output.files[i].size > values->split.max_bytes;

    if (fallbacks)
        report_note(&session->reporter,
                    "%d tensors%s%s have rows that their type's block does not divide, and get a fallback type",
                    fallbacks, among_several ? " of " : "", among_several ? mix_name(among_several).text : "");
    if (oversized)
        report_note(&session->reporter, "%d files exceed --split-max-size, since a tensor cannot span files",
                    oversized);
    route_log_note_plan(&plan->routes, &session->reporter);
}

/* The survey is long, so the names are checked before it. The choice goes into `rules`, which is not created yet. */
static bool spend_budget(const struct session *session, const struct write_values *values, struct plan *plan,
                         const struct recipe *recipe, const char *path, struct output *rules, struct error *err)
{
    const struct file_set *inputs = &plan->model->files;
    struct span stem = span_of(path);
    stem.size -= span_ends(stem, ".gguf") ? strlen(".gguf") : 0;
    char *rules_path = alloc_printf("%.*s.types.txt", (int)stem.size, stem.data);
    output_add(rules, rules_path, (struct text){0}, 0);
    rules->stem = alloc_printf("%s", path);
    free(rules_path);
    if ((!values->dry_run &&
         (!output_job_check(&plan->output, inputs, err) || !output_job_check(rules, inputs, err))) ||
        !budget_spend(values->calibration->budget, plan, recipe, calibration_of(values), session->isa,
                      &session->reporter, err))
        return false;
    rules->files->start = plan_type_rules(plan);
    rules->files->size = (int64_t)rules->files->start.size;
    return plan_place(plan, path, &values->split, err);
}

/* Each plan edits its own copy of the metadata. The model is left with the last. */
static bool make_plans(const struct write_values *values, struct model *model, struct recipe recipe,
                       const struct importance *importance, const struct gguf_request *requests, struct plan *plans,
                       int count, struct error *err)
{
    struct meta shared = count > 1 ? meta_copy(&model->meta) : (struct meta){0};
    bool ok = true;
    for (int i = 0; ok && i < count; i++) {
        if (i > 0) {
            meta_free(&model->meta);
            model->meta = meta_copy(&shared);
        }
        recipe.mix = requests[i].mix;
        plans[i].output.replace = values->force;
        ok = checkpoint_check_output(model, requests[i].path, err) &&
             plan_choose_types(&plans[i], model, &recipe, importance, err) && edit_keys(values, &model->meta, err) &&
             plan_place(&plans[i], requests[i].path, &values->split, err);
    }
    meta_free(&shared);
    return ok;
}

static bool run_plans(const struct session *session, const struct write_values *values, struct plan *plans, int count,
                      struct output *rules, struct error *err)
{
    struct output_job job = resume_job(session, values, plans->model);
    if (rules->count)
        output_job_add(&job, rules);
    return output_job_end(&job, plans_run(plans, count, calibration_of(values), &job, session->isa, err), err);
}

/* A dry run's estimate is for all the outputs together. */
static bool report(const struct session *session, const struct write_values *values, const struct plan *plans,
                   int count, const char *rules_path, struct error *err)
{
    int64_t bytes = 0;
    bool ok = true;
    for (const struct plan *plan = plans; ok && plan < plans + count; plan++) {
        if (values->share.number && !values->dry_run) {
            print_share(session, values, &plan->output);
            continue;
        }
        ok = calibration_finish(values->calibration, session, plan->output.files->path, false, values->dry_run, err);
        note_written(values, plan->output.files->path);
        bytes += output_size(&plan->output);
        route_log_note_run(&plan->routes, &session->reporter);
        if (session->silent)
            continue;
        if (ok && session->json)
            print_json(plan_json(plan, values, rules_path));
        if (ok && !session->json)
            print_plan(plan, values, rules_path);
        if (ok && !session->json && (!values->dry_run || plan == plans + count - 1))
            print_calibration(values->calibration, bytes);
    }
    return ok;
}

bool write_ggufs(const struct session *session, const struct write_values *values, struct model *model,
                 const struct recipe *recipe, const struct importance *importance, const struct gguf_request *requests,
                 int count, struct error *err)
{
    if (values->split.max_tensors < 0)
        return fail_usage(err, "--split-max-tensors must not be negative");
    struct plan *plans = alloc_zeroed((size_t)count, sizeof *plans);
    struct output rules = {.replace = values->force};
    const char *path = requests->path;

    bool ok = describe(values, &model->meta, err) && (!values->no_predictors || gguf_drop_predictors(model, err)) &&
              gguf_narrow(model, &session->reporter, err) &&
              make_plans(values, model, *recipe, importance, requests, plans, count, err) &&
              fold_for_gguf((struct fold_job){session, values, model, importance, path}, plans, recipe, err) &&
              (!calibration_has_budget(values->calibration) ||
               spend_budget(session, values, plans, recipe, path, &rules, err));
    int covered = 0;
    for (int i = 0; ok && i < count; i++) {
        note_plan(session, values, &plans[i], count > 1 ? requests[i].mix : NULL);
        covered = plans[i].coverage.matrices > plans[covered].coverage.matrices ? i : covered;
    }
    if (ok)
        note_coverage(session, &plans[covered].coverage);
    ok = ok && (values->dry_run || run_plans(session, values, plans, count, &rules, err)) &&
         report(session, values, plans, count, rules.count ? rules.files->path : NULL, err);

    output_close(&rules);
    for (int i = 0; i < count; i++)
        plan_free(&plans[i]);
    free(plans);
    return ok;
}
