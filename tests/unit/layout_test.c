/* The layouts of packed matrices. AMX gets short last blocks of rows and of columns. */
#include "common/half.h"
#include "formats/model/view.h"
#include "tests/support/testing.h"

#include <math.h>

enum { ROWS = 160, MOST_ROWS = 256, COLUMNS = 3712, COUNT = MOST_ROWS * COLUMNS };

static uint8_t codes[COUNT], packed[COUNT];

/* A matrix of `rest`, but for one code. */
static void pack_one(enum packed_layout layout, int bits, int rows, int row, int column, int rest, int code)
{
    memset(codes, rest, sizeof codes);
    codes[row * COLUMNS + column] = (uint8_t)code;
    packed_put_codes((struct packed_shape){&(struct packed_format){"", layout, CODES_INTEGER, bits}, rows, COLUMNS},
                     codes, packed);
}

TEST(codes_land_where_kt_kernel_looks)
{
    static const struct {
        int row, column, int8_byte, int4_byte, int4_value;
    } places[] = {
        {17, 70, 3142, 1094, 0x50},
        {100, 3590, 471122, 235602, 0x05},
        {130, 200, 481416, 239752, 0x50},
        {159, 3711, 593919, 296959, 0x50},
    };
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        pack_one(LAYOUT_AMX, 8, ROWS, places[i].row, places[i].column, 128, 128 + 5);
        assert_int_equal(packed[places[i].int8_byte], 5);
        pack_one(LAYOUT_AMX, 4, ROWS, places[i].row, places[i].column, 8, 8 + 5);
        assert_int_equal(packed[places[i].int4_byte], places[i].int4_value);
    }
}

TEST(codes_land_where_marlin_looks)
{
    pack_one(LAYOUT_MARLIN, 4, 256, 93, 27, 0, 5);
    assert_int_equal(packed[4 * 725 + 3], 0x50);
    pack_one(LAYOUT_MARLIN, 8, 256, 93, 27, 0, 5);
    assert_int_equal(packed[4 * 1451 + 3], 5);
}

static void check_view(enum packed_layout layout, int bits, int group)
{
    enum { FIRST = 27, READ = 220 };
    struct packed_matrix matrix = {{"", layout, CODES_INTEGER, bits, group, 1, TYPE_F32}};
    struct packed_shape shape = {&matrix.format, MOST_ROWS, COLUMNS};
    static float scales[MOST_ROWS][COLUMNS / 32], stored[MOST_ROWS][COLUMNS / 32], values[READ][COLUMNS];
    uint64_t seed = 4;
    for (int row = 0; row < MOST_ROWS; row++) {
        for (int i = 0; i < COLUMNS; i++) {
            codes[row * COLUMNS + i] = (uint8_t)(random_bits(&seed) % (1U << bits));
            scales[row][i / 32] = random_normal(&seed);
        }
        packed_put_scales(shape, scales[row], row, (uint8_t *)stored);
    }
    packed_put_codes(shape, codes, packed);
    write_file("codes", packed, sizeof packed);
    write_file("scales", stored, sizeof stored);

    struct file_set files = {0};
    struct error err;
    matrix.arrays[PACKED_CODES].file = file_set_open(&files, "codes", &err);
    matrix.arrays[PACKED_SCALES].file = file_set_open(&files, "scales", &err);
    struct view view = view_of_packed(&matrix, MOST_ROWS, COLUMNS);
    assert_true(view_read_values(&view, FIRST, READ, values[0], &err));
    for (int row = FIRST; row < FIRST + READ; row++)
        for (int i = 0; i < COLUMNS; i++)
            assert_true(values[row - FIRST][i] ==
                        scales[row][i / group] * (codes[row * COLUMNS + i] - (1 << (bits - 1))));
    file_set_close(&files);
}

TEST(a_view_gives_back_any_rows)
{
    for (int bits = 4; bits <= 8; bits += 4) {
        check_view(LAYOUT_AMX, bits, COLUMNS);
        check_view(LAYOUT_ROWS, bits, 32);
        check_view(LAYOUT_ROWS, bits, 116); /* read as F32 */
        check_view(LAYOUT_GPTQ, bits, 128);
        check_view(LAYOUT_MARLIN, bits, 64);
        check_view(LAYOUT_MARLIN, bits, COLUMNS);
    }
}

/* The bytes of an aligned range of rows must be a matrix by themselves: streaming, resuming and sharding rest on it. */
static void check_range(struct packed_shape shape, int64_t first, int64_t count)
{
    static uint8_t part[COUNT];
    struct slab slab = packed_slab(shape, PACKED_CODES, first, count);
    packed_put_codes((struct packed_shape){shape.format, count, shape.columns}, codes + first * shape.columns, part);
    for (int64_t line = 0; line < slab.lines; line++)
        assert_memory_equal(packed + slab.offset + line * slab.stride, part + line * slab.run, (size_t)slab.run);
}

TEST(seeded_shapes_round_trip_whole_and_in_ranges)
{
    static const enum packed_layout layouts[] = {LAYOUT_ROWS, LAYOUT_GPTQ, LAYOUT_MARLIN, LAYOUT_AMX};
    static uint8_t back[COUNT];
    uint64_t seed = 5;
    int tried[COUNT_OF(layouts)] = {0};
    for (int trial = 0; trial < 400; trial++) {
        enum packed_layout layout = layouts[trial % 4];
        struct packed_format format = {"", layout, CODES_INTEGER, trial / 4 % 2 ? 8 : 4, 32, 1, TYPE_F32};
        int64_t multiple = packed_row_multiple(&format);
        struct packed_shape shape = {&format, 32 * (1 + random_bits(&seed) % 20), 32 * (1 + random_bits(&seed) % 24)};
        format.group = layout == LAYOUT_AMX ? shape.columns : 32;
        if (!packed_fits(shape))
            continue;
        tried[trial % 4]++;
        for (int64_t i = 0; i < shape.rows * shape.columns; i++)
            codes[i] = (uint8_t)(random_bits(&seed) % (1U << format.bits));
        packed_put_codes(shape, codes, packed);
        packed_get_codes(shape, packed, back);
        assert_memory_equal(back, codes, (size_t)(shape.rows * shape.columns));
        int64_t first = random_bits(&seed) % shape.rows / multiple * multiple;
        int64_t count = multiple * (1 + random_bits(&seed) % 3);
        check_range(shape, first, MIN(count, shape.rows - first));
    }
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        assert_in_range(tried[i], 10, 100);
}

TEST(e4m3_rounds_to_the_nearest_and_ties_to_even)
{
    for (int code = 0; code < 0x7E; code++) {
        float below = e4m3_widen((uint8_t)code), tie = (below + e4m3_widen((uint8_t)(code + 1))) / 2;
        assert_int_equal(e4m3_narrow(-below), code | 0x80);
        assert_int_equal(e4m3_narrow(tie), code + code % 2);
        assert_int_equal(e4m3_narrow(tie * 0.9999F), code);
        assert_int_equal(e4m3_narrow(tie * 1.0001F), code + 1);
    }
    assert_true(e4m3_widen(e4m3_narrow(1e9F)) == E4M3_MAX && e4m3_widen(1) == 0x1p-9F && isnan(e4m3_widen(0xFF)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(codes_land_where_kt_kernel_looks),
        cmocka_unit_test(codes_land_where_marlin_looks),
        scratch_test(a_view_gives_back_any_rows),
        cmocka_unit_test(seeded_shapes_round_trip_whole_and_in_ranges),
        cmocka_unit_test(e4m3_rounds_to_the_nearest_and_ties_to_even),
    };
    return cmocka_run_group_tests_name("layouts", tests, NULL, NULL);
}
