/* The AMX layout, on a matrix with short last blocks of rows and of columns. */
#include "formats/layout/amx.h"
#include "formats/layout/codec.h"
#include "formats/model/view.h"
#include "tests/support/testing.h"

enum { ROWS = 160, COLUMNS = 3712, COUNT = ROWS * COLUMNS };

static uint8_t codes[COUNT], packed[COUNT];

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
        memset(codes, 0, sizeof codes);
        codes[places[i].row * COLUMNS + places[i].column] = 5;
        amx_pack((struct amx_shape){8, ROWS, COLUMNS}, codes, 0, packed);
        assert_int_equal(packed[places[i].int8_byte], 5);
        amx_pack((struct amx_shape){4, ROWS, COLUMNS}, codes, 0, packed);
        assert_int_equal(packed[places[i].int4_byte], places[i].int4_value);
    }
}

static void check_view(int bits)
{
    enum { FIRST = 27, READ = 120 };
    uint64_t seed = 4;
    int limit = amx_largest_code(bits);
    float scales[ROWS];
    for (int i = 0; i < COUNT; i++)
        codes[i] = (uint8_t)(random_bits(&seed) % (2U * limit + 1));
    for (int i = 0; i < ROWS; i++)
        scales[i] = (float)(i - 50);
    amx_pack((struct amx_shape){bits, ROWS, COLUMNS}, codes, limit, packed);
    write_file("codes", packed, (size_t)amx_bytes(bits, COUNT));
    write_file("scales", scales, sizeof scales);

    struct file_set files = {0};
    struct error err;
    struct view view = {
        .file = file_set_open(&files, "codes", &err),
        .type = TYPE_ROW_I8,
        .rows = ROWS,
        .columns = COLUMNS,
        .amx = {bits, file_set_open(&files, "scales", &err), 0},
    };
    static float values[READ * COLUMNS];
    assert_true(view_read(&view, FIRST, READ, packed, &err));
    codec_for(isa_best())->decode(TYPE_ROW_I8, packed, COUNT_OF(values), values);
    for (int i = FIRST * COLUMNS; i < (FIRST + READ) * COLUMNS; i++)
        assert_true(values[i - FIRST * COLUMNS] == scales[i / COLUMNS] * (bits == 4 ? 16 : 1) * (codes[i] - limit));
    file_set_close(&files);
}

TEST(a_view_gives_back_any_rows)
{
    check_view(4);
    check_view(8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(codes_land_where_kt_kernel_looks),
        scratch_test(a_view_gives_back_any_rows),
    };
    return cmocka_run_group_tests_name("amx", tests, NULL, NULL);
}
