/* Calibration's algebra and solver, against plain sums in double precision. */
#include "quant/calibrate/drift.h"
#include "quant/calibrate/solve.h"
#include "quant/knapsack.h"
#include "tests/support/testing.h"

#include <math.h>

enum { TOKENS = 2501, ROWS = 70, MOST_COLUMNS = 512, SOURCES = 24 };

static float inputs[TOKENS * MOST_COLUMNS], misses[TOKENS * ROWS];
static float weights[ROWS * MOST_COLUMNS], decoded[ROWS * MOST_COLUMNS];
static uint8_t encoded[ROWS * MOST_COLUMNS * 2];

struct bench {
    enum isa isa;
    int columns, outputs;
    struct moments_of_inputs moments;
    struct factor factor;
};

/* A few strong sources that all columns share, under weak noise of uneven size. */
static void fill(int columns)
{
    static float mixing[SOURCES][MOST_COLUMNS];
    uint64_t seed = 3;
    for (int i = 0; i < SOURCES * MOST_COLUMNS; i++)
        mixing[i / MOST_COLUMNS][i % MOST_COLUMNS] = random_normal(&seed);
    for (float *row = inputs; row < inputs + TOKENS * columns; row += columns) {
        for (int i = 0; i < columns; i++)
            row[i] = random_normal(&seed) * (float)(1 + i % 7) / 4;
        for (int source = 0; source < SOURCES; source++) {
            float strength = random_normal(&seed);
            for (int i = 0; i < columns; i++)
                row[i] += strength * mixing[source][i];
        }
    }
    for (int i = 0; i < ROWS * columns; i++)
        weights[i] = 0.02F * random_normal(&seed);
}

static void gather(struct bench *bench, int tokens)
{
    static struct weighted_row rows[2][TOKENS];
    struct error err;
    for (int t = 0; t < tokens; t++) {
        rows[0][t] = (struct weighted_row){inputs + t * bench->columns, NULL, 1};
        rows[1][t] = (struct weighted_row){misses + t * ROWS, NULL, 1};
    }
    assert_true(moments_gather(&bench->moments, NULL, bench->isa, (struct samples){rows[0], tokens, bench->columns},
                               (struct samples){rows[1], tokens, bench->outputs}, &err));
}

static void make_factor(struct bench *bench, struct runs runs)
{
    struct error err;
    assert_true(factor_make(&bench->factor, bench->isa, (struct factor_request){&bench->moments, .runs = runs}, &err));
}

static void solve(struct bench *bench, struct target target)
{
    struct view view = {TYPE_F32, .rows = ROWS, .columns = bench->columns, .memory = weights};
    struct matrix_solver solver = {0};
    struct matrix_problem problem = {{.view = &view, .count = ROWS, .isa = bench->isa}, &target, &bench->factor};
    struct error err;
    make_factor(bench, target_runs(&target));
    assert_true(solve_matrix(&solver, &problem, encoded, &err));
    codec_for(ISA_PLAIN)->decode(target.type, encoded, ROWS * bench->columns, decoded);
    matrix_solver_free(&solver);
}

static void close_bench(struct bench *bench)
{
    moments_free(&bench->moments);
    factor_free(&bench->factor);
}

/* On the last tokens, which `gather` is not given. */
static double output_error(int columns)
{
    double sum = 0;
    for (int t = TOKENS - 40; t < TOKENS; t++)
        for (int row = 0; row < ROWS; row++) {
            double error = 0;
            for (int i = 0; i < columns; i++)
                error += (decoded[row * columns + i] - weights[row * columns + i]) * inputs[t * columns + i];
            sum += error * error;
        }
    return sum;
}

TEST(moments_are_the_sums_on_every_instruction_set)
{
    enum { COLUMNS = 96 };
    fill(COLUMNS);
    for (enum isa isa = 0; isa <= isa_best(); isa++) {
        struct bench bench = {isa, COLUMNS};
        gather(&bench, TOKENS);
        for (int i = 0; i < COLUMNS * COLUMNS; i += 7) {
            double sum = 0;
            for (const float *row = inputs; row < inputs + TOKENS * COLUMNS; row += COLUMNS)
                sum += (double)row[i / COLUMNS] * row[i % COLUMNS];
            assert_true(fabs(moments_square(&bench.moments, i / COLUMNS, i % COLUMNS) - sum) <
                        1e-3 * bench.moments.mean_diagonal);
        }
        assert_true(fabs(bench.moments.tokens - TOKENS) < 1e-6);
        close_bench(&bench);
    }
}

/* If T H T' = I, then T H is an upper triangle whose diagonal is the inverse of T's. */
TEST(the_factor_whitens_the_damped_moments)
{
    enum { COLUMNS = 160 };
    fill(COLUMNS);
    for (enum isa isa = 0; isa <= isa_best(); isa++) {
        struct bench bench = {isa, COLUMNS};
        gather(&bench, TOKENS);
        make_factor(&bench, (struct runs){32, 16, 1});
        const struct factor *factor = &bench.factor;
        for (int q = 0; q < COLUMNS; q += 3)
            for (int p = q; p < COLUMNS; p++) {
                double sum = 0, damped = (factor->diagonal[factor->order[q]] + 0.02 + 8.0 / TOKENS) *
                                         (1.05 + 2.0 * COLUMNS / TOKENS);
                for (int k = 0; k <= p; k++)
                    sum += *panels_at(factor->triangle, p, k) *
                           (k == q ? damped
                                   : factor->unit * moments_square(&bench.moments, factor->order[k], factor->order[q]));
                assert_true(fabs(sum * *panels_at(factor->triangle, p, p) - (p == q)) < 1e-3);
            }
        for (int p = 0; p < COLUMNS; p++)
            assert_int_equal(factor->order[p] / 16, factor->order[p / 16 * 16] / 16);
        close_bench(&bench);
    }
}

TEST(feedback_beats_plain_rounding_in_every_type)
{
    fill(MOST_COLUMNS);
    struct bench bench = {isa_best(), MOST_COLUMNS};
    gather(&bench, TOKENS - 40);
    for (enum type type = 0; type < TYPE_COUNT; type++) {
        if (!type_is_encodable(type) || type_is_float(type))
            continue;
        solver_for(bench.isa)->encode(type, weights, ROWS, MOST_COLUMNS, (struct column_weights){0}, encoded);
        codec_for(ISA_PLAIN)->decode(type, encoded, COUNT_OF(decoded), decoded);
        double plain = output_error(MOST_COLUMNS);
        solve(&bench, (struct target){type});
        assert_true(output_error(MOST_COLUMNS) < 0.2 * plain);
    }
    close_bench(&bench);
}

TEST(integer_grids_keep_their_levels_and_groups_on_every_instruction_set)
{
    enum { COLUMNS = 384 };
    static const int groups[] = {32, 128, COLUMNS / 2, COLUMNS};
    double errors[COUNT_OF(groups)];
    fill(COLUMNS);
    for (enum isa isa = 0; isa <= isa_best(); isa++) {
        struct bench bench = {isa, COLUMNS};
        gather(&bench, 1000);
        for (size_t g = 0; g < COUNT_OF(groups); g++) {
            solve(&bench, (struct target){TYPE_GROUP_I8, {-7, 7, 8, groups[g], TYPE_BF16}});
            for (int i = 0; i < ROWS * COLUMNS; i++) {
                const uint8_t *block = encoded + type_bytes(TYPE_GROUP_I8, i);
                assert_in_range((int8_t)block[4 + i % 32] + 7, 0, 14);
                assert_true(!block[0] && !block[1] &&
                            !memcmp(block, encoded + type_bytes(TYPE_GROUP_I8, i - i % groups[g]), 4));
            }
            double error = output_error(COLUMNS);
            errors[g] = isa ? errors[g] : error;
            assert_true(fabs(error / errors[g] - 1) < 0.15 && relative_error(decoded, weights, ROWS * COLUMNS) < 0.2);
        }
        close_bench(&bench);
    }
}

TEST(one_token_or_silent_inputs_do_no_harm)
{
    enum { COLUMNS = 256 };
    fill(COLUMNS);
    for (int silent = 0; silent < 2; silent++) {
        struct bench bench = {isa_best(), COLUMNS};
        if (silent)
            memset(inputs, 0, sizeof inputs);
        gather(&bench, silent ? 100 : 1);
        solve(&bench, (struct target){TYPE_Q4_K});
        assert_true(relative_error(decoded, weights, ROWS * COLUMNS) < 0.075);
        close_bench(&bench);
    }
}

/* The share of the weights' own outputs that the fitted map leaves unexplained, or adds. */
static double fit_misses(float signal, float noise)
{
    enum { COLUMNS = 96 };
    uint64_t seed = 9;
    struct error err;
    fill(COLUMNS);
    for (int i = 0; i < TOKENS * ROWS; i++) {
        misses[i] = noise * random_normal(&seed);
        for (int k = 0; k < COLUMNS; k++)
            misses[i] += signal * weights[i % ROWS * COLUMNS + k] * inputs[i / ROWS * COLUMNS + k];
    }
    struct bench bench = {isa_best(), COLUMNS, ROWS};
    gather(&bench, TOKENS - 40);
    make_factor(&bench, (struct runs){32, 32, 1});
    assert_true(drift_fit(&bench.moments, &bench.factor, bench.isa, &err));
    memset(decoded, 0, sizeof decoded);
    double whole = output_error(COLUMNS);
    for (int i = 0; i < ROWS * COLUMNS; i++)
        decoded[i] = *panels_at(bench.moments.crossed[0], i % COLUMNS, i / COLUMNS) + (1 - signal) * weights[i];
    close_bench(&bench);
    return output_error(COLUMNS) / whole;
}

TEST(drift_follows_a_signal_and_ignores_noise)
{
    assert_true(fit_misses(1, 0.5F) < 0.05);
    assert_true(fit_misses(0, 5) < 0.01); /* plain least squares would add about 0.3 */
}

TEST(the_knapsack_spends_where_it_pays_and_fills_its_budget)
{
    struct knapsack_item items[] = {
        {{{0, 40, 1}, {0, 10, 100}, {0, 20, 90}}, 3},
        {{{0, 10, 9}, {0, 20, 3}, {0, 40, 2}}, 3},
        {{{0, 5, 0}}, 1},
    };
    assert_int_equal(knapsack_fill(items, 3, 0, 3), 25);
    assert_int_equal(knapsack_fill(items, 3, 0, 60), 55);
    assert_true(items[0].chosen == 0 && items[1].chosen == 0);
    assert_int_equal(knapsack_fill(items, 3, 0, 1000), 85);

    struct knapsack_item coarse[] = {{{{0, 10, 50}, {0, 20, 0}}, 2}, {{{0, 10, 9}, {0, 35, 0}}, 2}};
    assert_int_equal(knapsack_fill(coarse, 2, 0, 46), 30);
    assert_int_equal(knapsack_fill(coarse, 2, 44, 46), 45);
}

TEST(threads_that_share_a_product_change_no_bit)
{
    enum { SIZE = 1280 };
    struct buffer memory[2] = {0};
    struct panels left, sides;
    struct error err;
    uint64_t seed = 8;
    assert_true(panels_reserve(&left, &memory[0], isa_best(), SIZE, SIZE, &err));
    assert_true(panels_reserve(&sides, &memory[1], isa_best(), SIZE, 3 * panel_width(left), &err));
    for (int i = 0; i < SIZE * SIZE; i++)
        left.data[i] = sides.data[i % (SIZE << left.shift)] = random_normal(&seed);

    for (int side = 1; side <= 2; side++) {
        struct panel_product product = {left,          true,      sides.data, panel_row(sides, side, 0),
                                        {5, SIZE - 3}, {0, SIZE}, 1,          side == 1 ? 1 : 3};
#pragma omp parallel num_threads(3)
#pragma omp single
        panel_kernels_for(isa_best())->multiply(&product);
    }
    assert_true(*panel_row(sides, 1, 5) != 0);
    assert_memory_equal(panel_row(sides, 1, 0), panel_row(sides, 2, 0), sizeof(float) * SIZE << left.shift);
    buffer_free(&memory[0]);
    buffer_free(&memory[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(moments_are_the_sums_on_every_instruction_set),
        cmocka_unit_test(the_factor_whitens_the_damped_moments),
        cmocka_unit_test(feedback_beats_plain_rounding_in_every_type),
        cmocka_unit_test(integer_grids_keep_their_levels_and_groups_on_every_instruction_set),
        cmocka_unit_test(one_token_or_silent_inputs_do_no_harm),
        cmocka_unit_test(drift_follows_a_signal_and_ignores_noise),
        cmocka_unit_test(threads_that_share_a_product_change_no_bit),
        cmocka_unit_test(the_knapsack_spends_where_it_pays_and_fills_its_budget),
    };
    return cmocka_run_group_tests_name("feedback", tests, NULL, NULL);
}
