/* Streams a model into the GGUFs that its plans laid out. */
#include "quant/plan.h"

#include "quant/encode.h"

#include <stdlib.h>

struct plan_set {
    struct plan *plans;
    int count;
};

static const struct placement *place_of(const struct plan *plan, const struct tensor *tensor)
{
    return &plan->placements[tensor - plan->model->tensors];
}

static const void *encode_for(struct plan *plan, const struct unit *unit, struct workspace *workspace,
                              struct error *err)
{
    enum type type = place_of(plan, unit->tensor)->type;
    struct encoding encoding = {route_to_type(unit->view, type), .exact = plan->rules.exact, .log = &plan->routes};
    if (encoding.route.action == ACTION_QUANTIZE &&
        !importance_read(plan->model, unit->tensor, &plan->entries[unit->tensor - plan->model->tensors], unit->index,
                         &workspace->importance, &encoding.importance, err))
        return NULL;
    return encode_as_type(unit, workspace, type, &encoding, err);
}

static bool write_to(struct plan *plan, const struct unit *unit, const void *bytes, struct error *err)
{
    const struct placement *place = place_of(plan, unit->tensor);
    int64_t row_bytes = type_bytes(place->type, unit->view->columns);
    return output_write(&plan->output.files[place->shard],
                        place->offset + (unit->index * unit->view->rows + unit->first) * row_bytes, bytes,
                        unit->count * row_bytes, err);
}

/* A unit is encoded once in each type, however many outputs have it. */
static bool run_unit(void *context, const struct unit *unit, struct workspace *workspace, struct error *err)
{
    const struct plan_set *set = context;
    bool done[TYPE_COUNT] = {0};
    for (int i = 0; i < set->count; i++) {
        enum type type = place_of(&set->plans[i], unit->tensor)->type;
        if (done[type])
            continue;
        done[type] = true;
        const void *bytes = encode_for(&set->plans[i], unit, workspace, err);
        for (int j = i; j < set->count; j++)
            if (!bytes ||
                (place_of(&set->plans[j], unit->tensor)->type == type && !write_to(&set->plans[j], unit, bytes, err)))
                return false;
    }
    return true;
}

static struct target *list_targets(const struct plan *plan, const struct stream_job *job)
{
    struct target *targets = alloc_zeroed((size_t)job->piece_count, sizeof *targets);
    for (int64_t i = 0; i < job->piece_count; i++) {
        enum type type = place_of(plan, job->pieces[i].tensor)->type;
        targets[i].type = route_to_type(job->pieces[i].view, type).action == ACTION_QUANTIZE ? type : TYPE_NONE;
    }
    return targets;
}

static bool calibrate_each(struct plan_set set, struct calibration *calibration, struct stream_job job,
                           struct error *err)
{
    struct arena arena = {0};
    struct calibrated_output *outputs = arena_keep(&arena, alloc_zeroed((size_t)set.count, sizeof *outputs));
    for (int i = 0; i < set.count; i++) {
        job.context = arena_copy(&arena, &(struct plan_set){&set.plans[i], 1}, sizeof set);
        outputs[i] = (struct calibrated_output){arena_copy(&arena, &job, sizeof job),
                                                arena_keep(&arena, list_targets(&set.plans[i], &job))};
    }
    bool ok = calibrate_run(calibration, outputs, set.count, err);
    arena_free(&arena);
    return ok;
}

static bool is_foreign(struct plan_set set, const struct tensor *tensor)
{
    for (int i = 0; i < set.count; i++)
        if (!set.plans[i].output.files[place_of(&set.plans[i], tensor)->shard].foreign)
            return false;
    return true;
}

bool plans_run(struct plan *plans, int count, struct calibration *calibration, struct output_job *output, enum isa isa,
               struct error *err)
{
    for (int i = 0; i < count; i++)
        output_job_add(output, &plans[i].output);
    if (!output_job_start(output, err))
        return false;
    if (output->complete)
        return true;

    struct plan_set set = {plans, count};
    struct stream_job job = {plans->model,    .row_multiple = SOLVER_ROWS,
                             .isa = isa,      .reporter = output->reporter,
                             .run = run_unit, .context = &set,
                             .output = output};
    struct piece *pieces = stream_list_views(job.model, &job.piece_count);
    bool *skipped = alloc_zeroed((size_t)job.piece_count, sizeof *skipped);
    for (int64_t i = 0; i < job.piece_count; i++)
        skipped[i] = is_foreign(set, pieces[i].tensor);
    job.pieces = pieces;
    job.skipped = skipped;
    bool ok = calibration ? calibrate_each(set, calibration, job, err) : stream_run(&job, err);
    free(skipped);
    free(pieces);
    return ok;
}
