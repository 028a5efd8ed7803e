#include "quant/calibrate/solve.h"

#include <omp.h>
#include <stdlib.h>

ISA_DISPATCH(struct feedback_solver, feedback_solver)

static int64_t count_panels(const struct matrix_problem *problem)
{
    return divide_up(problem->source.count, panel_width(problem->factor->triangle));
}

static void correct(const struct matrix_problem *problem, int64_t panel, float *weights, float *scratch)
{
    struct panels map = problem->correction.map;
    int64_t count = map.rows << map.shift;
    if (!problem->correction.of_inputs) {
        for (int64_t i = 0; i < count; i++)
            weights[i] += panel_row(map, panel, 0)[i];
        return;
    }
    memcpy(scratch, weights, (size_t)count * sizeof *weights);
    panel_kernels_for(problem->source.isa)
        ->multiply(&(struct panel_product){
            map, false, scratch, weights, {0, map.rows}, {0, map.rows}, 1, threads_for_each(count_panels(problem))});
}

static bool solve_panel(const struct matrix_problem *problem, int64_t panel, struct workspace *workspace, uint8_t *out,
                        struct error *err)
{
    struct unit unit = problem->source;
    const struct panel_kernels *kernels = panel_kernels_for(unit.isa);
    int64_t columns = unit.view->columns, first = panel << kernels->shift, size = columns << kernels->shift;
    unit.first += first;
    unit.count = MIN(unit.count - first, 1 << kernels->shift);
    const float *rows = unit_load(&unit, &workspace->stored, err)
                            ? unit_decode(&unit, &workspace->strip, 0, unit.count,
                                          type_largest_weight(problem->target->type), "its quantized type", err)
                            : NULL;
    if (!rows || !buffer_reserve(&workspace->work, type_bytes(TYPE_F32, (1 + FEEDBACK_SCRATCH_PANELS) * size), err))
        return false;

    float *weights = workspace->work.data, *scratch = weights + size;
    kernels->turn(rows, unit.count, columns, weights);
    if (problem->correction.map.count)
        correct(problem, panel, weights, scratch);
    struct feedback_problem feedback = {problem->target,
                                        problem->factor,
                                        weights,
                                        unit.count,
                                        out + type_bytes(problem->target->type, first * columns),
                                        threads_for_each(count_panels(problem))};
    feedback_solver_for(unit.isa)->encode(&feedback, scratch);
    return true;
}

bool solve_matrix(struct matrix_solver *solver, const struct matrix_problem *problem, uint8_t *out, struct error *err)
{
    if (!solver->workspaces) {
        solver->threads = omp_get_max_threads();
        solver->workspaces = alloc_zeroed((size_t)solver->threads, sizeof *solver->workspaces);
    }
    int64_t panels = count_panels(problem);
    struct first_error failure = FIRST_ERROR(err);
#pragma omp parallel for schedule(dynamic) num_threads(solver->threads)
    for (int64_t panel = 0; panel < panels; panel++) {
        struct error cause;
        if (!first_error_before(&failure, panel) &&
            !solve_panel(problem, panel, &solver->workspaces[omp_get_thread_num()], out, &cause))
            first_error_report(&failure, panel, &cause);
    }
    return first_error_none(&failure);
}

void matrix_solver_free(struct matrix_solver *solver)
{
    for (int i = 0; i < solver->threads; i++)
        workspace_free(&solver->workspaces[i]);
    free(solver->workspaces);
    *solver = (struct matrix_solver){0};
}
