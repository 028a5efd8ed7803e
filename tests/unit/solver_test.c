/* The solver, for every type it encodes and on every instruction set. */
#include "common/half.h"
#include "formats/layout/codec.h"
#include "quant/lattice.h"
#include "quant/solver.h"
#include "tests/support/testing.h"

#include <math.h>

enum { ROWS = 19, COLUMNS = 512, COUNT = ROWS * COLUMNS };

/* The bounds are relative errors on normal weights, a few percent above what the solver gets. */
static const struct {
    enum type type;
    double bound;
} cases[] = {
    {TYPE_Q8_0, 0.0050},  {TYPE_Q6_K, 0.0175},  {TYPE_Q5_1, 0.0350},   {TYPE_Q5_K, 0.0360},   {TYPE_Q5_0, 0.0410},
    {TYPE_Q4_1, 0.0720},  {TYPE_Q4_K, 0.0725},  {TYPE_IQ4_NL, 0.0760}, {TYPE_IQ4_XS, 0.0770}, {TYPE_Q4_0, 0.0840},
    {TYPE_Q3_K, 0.1500},  {TYPE_Q2_K, 0.2800},  {TYPE_IQ3_S, 0.16},    {TYPE_IQ3_XXS, 0.21},  {TYPE_IQ2_S, 0.27},
    {TYPE_IQ2_XS, 0.305}, {TYPE_IQ2_XXS, 0.35}, {TYPE_IQ1_M, 0.43},    {TYPE_IQ1_S, 0.48},    {TYPE_MXFP4, 0.12},
    {TYPE_Q2_0, 0.37},    {TYPE_TQ2_0, 0.45},   {TYPE_TQ1_0, 0.45},    {TYPE_Q1_0, 0.65},
};

static float weights[COUNT], decoded[COUNT], importance[COLUMNS];
static uint8_t encoded[2 * COUNT], other[2 * COUNT];

static const struct column_weights uniform = {0}, measured = {importance, true};

static void fill_normal(float scale)
{
    uint64_t seed = 1;
    for (int i = 0; i < COUNT; i++)
        weights[i] = scale * random_normal(&seed);
    for (int i = 0; i < COLUMNS; i++)
        importance[i] = 0.02F + powf(random_normal(&seed), 4) / 3;
}

/* Each row is a different kind of trouble. */
static void fill_awkward(void)
{
    static const float constants[] = {0, 0.25F, -0.25F, 1e-30F, 1e-42F, F16_MAX, -F16_MAX};
    static const float scales[] = {1e-30F, 1e-12F, 1e-7F, 1e-4F, 1e4F};
    fill_normal(1);
    float *row = weights;
    for (size_t k = 0; k < COUNT_OF(constants); k++, row += COLUMNS)
        for (int i = 0; i < COLUMNS; i++)
            row[i] = constants[k];
    for (size_t k = 0; k < COUNT_OF(scales); k++, row += COLUMNS)
        for (int i = 0; i < COLUMNS; i++)
            row[i] *= scales[k];
    for (int i = 0; i < COLUMNS; i++) {
        row[i] = i == 77 ? 3 : 0;
        row[COLUMNS + i] = 5 + fabsf(row[COLUMNS + i]);
        row[2 * COLUMNS + i] = i % 2 ? F16_MAX : -F16_MAX;
        row[3 * COLUMNS + i] *= i / 32 % 2 ? 1 : 1e-9F;
    }
}

static void round_trip(enum type type, struct column_weights columns)
{
    solver_for(isa_best())->encode(type, weights, ROWS, COLUMNS, columns, encoded);
    codec_for(ISA_PLAIN)->decode(type, encoded, COUNT, decoded);
}

static double weighted_error(void)
{
    double sum = 0;
    for (int i = 0; i < COUNT; i++)
        sum += importance[i % COLUMNS] * pow(decoded[i] - weights[i], 2);
    return sum;
}

TEST(error_is_within_each_types_bound_at_any_usual_scale)
{
    static const float scales[] = {0.002F, 0.02F, 30};
    for (size_t s = 0; s < COUNT_OF(scales); s++) {
        fill_normal(scales[s]);
        for (size_t c = 0; c < COUNT_OF(cases); c++) {
            round_trip(cases[c].type, uniform);
            double error = relative_error(decoded, weights, COUNT);
            if (!(error < cases[c].bound))
                fail_msg("%s at %g: error %.4f", type_name(cases[c].type), scales[s], error);
        }
    }
}

TEST(importance_lowers_the_weighted_error)
{
    fill_normal(0.02F);
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        round_trip(cases[c].type, uniform);
        double before = weighted_error();
        round_trip(cases[c].type, measured);
        assert_true(weighted_error() < (type_is_general(cases[c].type) ? 0.85 : 1) * before);
    }
}

TEST(awkward_rows_give_finite_and_sensible_blocks)
{
    fill_awkward();
    for (size_t c = 0; c < 2 * COUNT_OF(cases); c++) {
        round_trip(cases[c / 2].type, c % 2 ? measured : uniform);
        for (int row = 0; row < ROWS; row++) {
            const float *x = weights + row * COLUMNS, *y = decoded + row * COLUMNS;
            double error = 0, norm = 0;
            for (int i = 0; i < COLUMNS; i++) {
                error += pow((double)y[i] - x[i], 2) / COLUMNS;
                norm += pow(x[i], 2) / COLUMNS;
            }
            bool constant = row < 7; /* weights below F16's range may be lost; nothing else may */
            bool is_fine = type_is_general(cases[c / 2].type) && !lattice_of(cases[c / 2].type);
            double share = !is_fine ? 3 : constant ? 0.02 : 0.45;
            if (!(sqrt(error) <= share * sqrt(norm) + (share < 0.5 ? 2e-7 : 2e-5) * (norm > 0)))
                fail_msg("%s, row %d: error %g in %g", type_name(cases[c / 2].type), row, sqrt(error), sqrt(norm));
        }
    }
}

TEST(bytes_are_the_same_on_every_target_and_in_any_batch)
{
    fill_awkward();
    for (size_t c = 0; c < 2 * COUNT_OF(cases); c++) {
        enum type type = cases[c / 2].type;
        struct column_weights columns = c % 2 ? measured : uniform;
        round_trip(type, columns);
        for (enum isa isa = 0; isa <= isa_best(); isa++) {
            memset(other, 0xA5, sizeof other);
            solver_for(isa)->encode(type, weights, 3, COLUMNS, columns, other);
            solver_for(isa)->encode(type, weights + 3 * COLUMNS, ROWS - 3, COLUMNS, columns,
                                    other + type_bytes(type, 3 * COLUMNS));
            assert_memory_equal(other, encoded, type_bytes(type, COUNT));
            assert_int_equal(other[type_bytes(type, COUNT)], 0xA5);
        }
    }
}

TEST(weights_that_a_small_grid_holds_are_kept_exactly)
{
    static const struct {
        enum type type;
        int count;
        float levels[8];
    } grids[] = {
        {TYPE_TQ1_0, 3, {-1, 0, 1}},
        {TYPE_TQ2_0, 3, {-1, 0, 1}},
        {TYPE_Q2_0, 3, {-1, 0, 1}},
        {TYPE_Q1_0, 2, {-1, 1}},
        {TYPE_MXFP4, 8, {-6, -3, -1.5F, 0, 0.5F, 1, 2, 4}},
        {TYPE_NVFP4, 5, {-6, 6, -6, 6, 1.5F}},
    };
    uint64_t seed = 2;
    fill_normal(1);
    for (size_t c = 0; c < 2 * COUNT_OF(grids); c++) {
        float scale = grids[c / 2].type == TYPE_MXFP4 ? 0x1p-7F : 0x1.6p-5F;
        for (int i = 0; i < COUNT; i++)
            weights[i] = scale * grids[c / 2].levels[random_bits(&seed) % grids[c / 2].count];
        round_trip(grids[c / 2].type, c % 2 ? measured : uniform);
        assert_true(relative_error(decoded, weights, COUNT) == 0);
    }
}

TEST(nvfp4_is_good_within_its_range_and_finite_outside)
{
    fill_normal(0.5F);
    round_trip(TYPE_NVFP4, uniform);
    assert_true(relative_error(decoded, weights, COUNT) < 0.086);
    fill_awkward();
    round_trip(TYPE_NVFP4, measured);
    assert_true(relative_error(decoded, weights, COUNT) < 1);
    for (int64_t i = 0; i < type_bytes(TYPE_NVFP4, COUNT); i++)
        assert_true(i % 36 >= 4 || encoded[i] < 0x7F);
}

/* Of the run at `first`, with the signs that it was given. */
static double entry_error(const struct lattice *lattice, unsigned entry, double step, int first)
{
    int bits = lattice->length == RUN ? 2 : 3;
    double sum = 0;
    for (int j = 0; j < lattice->length; j++) {
        double value = copysign(step * lattice->magnitudes[entry >> bits * j & ((1U << bits) - 1)], decoded[first + j]);
        sum += pow(value - weights[first + j], 2);
    }
    return sum;
}

/* The solver counts large weights more, and `d` moves a little after its search. */
TEST(no_codebook_entry_is_much_nearer_than_the_one_chosen)
{
    static const enum type types[] = {TYPE_IQ2_XXS, TYPE_IQ2_XS, TYPE_IQ2_S, TYPE_IQ3_XXS, TYPE_IQ3_S};
    fill_normal(1);
    for (size_t c = 0; c < COUNT_OF(types); c++) {
        const struct lattice *lattice = lattice_of(types[c]);
        uint8_t codes[COLUMNS];
        float steps[COLUMNS / 16];
        double found = 0, least = 0;
        round_trip(types[c], uniform);
        codec_for(ISA_PLAIN)->unpack(types[c], encoded, COLUMNS, codes, steps, NULL);
        for (int first = 0; first < COLUMNS; first += lattice->length) {
            double best = INFINITY;
            for (int i = 0; i < lattice->size; i++)
                best = fmin(best, entry_error(lattice, lattice->codebook[i], steps[first / type_traits[types[c]].group],
                                              first));
            least += best;
        }
        for (int i = 0; i < COLUMNS; i++)
            found += pow(decoded[i] - weights[i], 2);
        if (!(found >= 0.999 * least && found < 1.05 * least))
            fail_msg("%s: %g times the least error", type_name(types[c]), found / least);
    }
}

TEST(q8_0_never_uses_the_code_without_a_negative)
{
    fill_normal(1);
    round_trip(TYPE_Q8_0, measured);
    for (int64_t i = 0; i < type_bytes(TYPE_Q8_0, COUNT); i++)
        assert_true(i % 34 < 2 || encoded[i] != 0x80);
}

/* Returns the squared error of one step for each row, over that of rounding with the row's largest weight at the end.
 */
static double solve_rows(enum isa isa, int limit, const float *columns, uint8_t *codes, float *steps)
{
    struct buffer scratch = {0};
    struct error err;
    assert_true(buffer_reserve(&scratch, solver_row_scratch(COLUMNS), &err));
    solver_for(isa)->encode_rows(
        &(struct row_problem){weights, ROWS, COLUMNS, COLUMNS, {columns}, {-limit, limit, limit, COLUMNS, TYPE_F32}},
        scratch.data, codes, steps);
    buffer_free(&scratch);

    double error = 0, plain = 0;
    for (int row = 0; row < ROWS; row++) {
        const float *x = weights + row * COLUMNS;
        double step = 1e-300;
        for (int i = 0; i < COLUMNS; i++)
            step = fmax(step, fabs((double)x[i]) / limit);
        for (int i = 0; i < COLUMNS; i++) {
            assert_in_range(codes[row * COLUMNS + i], 0, 2 * limit);
            decoded[row * COLUMNS + i] = steps[row] * (float)(codes[row * COLUMNS + i] - limit);
            error += pow(decoded[row * COLUMNS + i] - x[i], 2);
            plain += pow(rint(x[i] / step) * step - x[i], 2);
        }
    }
    return error / plain;
}

TEST(a_step_for_each_row)
{
    float steps[ROWS], other_steps[ROWS];
    fill_normal(0.02F);
    assert_true(solve_rows(isa_best(), 127, NULL, encoded, steps) < 1);
    assert_true(solve_rows(isa_best(), 7, NULL, encoded, steps) < 0.75);
    double before = weighted_error();
    solve_rows(isa_best(), 7, importance, encoded, steps);
    assert_true(weighted_error() < before);

    fill_awkward();
    for (int limit = 7; limit < 128; limit += 120)
        for (enum isa isa = 0; isa <= isa_best(); isa++) {
            assert_true(solve_rows(isa_best(), limit, importance, encoded, steps) < 1.5);
            solve_rows(isa, limit, importance, other, other_steps);
            assert_memory_equal(encoded, other, COUNT);
            assert_memory_equal(steps, other_steps, sizeof steps);
            assert_true(steps[0] == 0 && fabsf(decoded[COLUMNS] - 0.25F) < 1e-5F);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(error_is_within_each_types_bound_at_any_usual_scale),
        cmocka_unit_test(importance_lowers_the_weighted_error),
        cmocka_unit_test(awkward_rows_give_finite_and_sensible_blocks),
        cmocka_unit_test(bytes_are_the_same_on_every_target_and_in_any_batch),
        cmocka_unit_test(weights_that_a_small_grid_holds_are_kept_exactly),
        cmocka_unit_test(nvfp4_is_good_within_its_range_and_finite_outside),
        cmocka_unit_test(no_codebook_entry_is_much_nearer_than_the_one_chosen),
        cmocka_unit_test(q8_0_never_uses_the_code_without_a_negative),
        cmocka_unit_test(a_step_for_each_row),
    };
    return cmocka_run_group_tests_name("solver", tests, NULL, NULL);
}
