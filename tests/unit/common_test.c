/* 16-bit floats, text, JSON and maps. */
#include "common/half.h"
#include "common/map.h"
#include "formats/layout/codec.h"
#include "tests/support/testing.h"

#include <math.h>

TEST(halves_have_their_defined_values)
{
    assert_true(f16_widen(0x3C00) == 1 && f16_widen(0xC000) == -2 && f16_widen(0x7BFF) == 65504);
    assert_true(f16_widen(0x0001) == 0x1p-24F && isinf(f16_widen(0x7C00)) && isnan(f16_widen(0x7C01)));
    assert_int_equal(f16_narrow(1 + 0x1p-11F), 0x3C00); /* ties go to even */
    assert_int_equal(f16_narrow(1 + 0x3p-11F), 0x3C02);
    assert_int_equal(f16_narrow(0x1p-25F), 0);
    assert_int_equal(f16_narrow(65520), 0x7C00);
    assert_int_equal(bf16_narrow(1 + 0x1p-8F), 0x3F80);
    assert_int_equal(bf16_narrow(1 + 0x3p-8F), 0x3F82);
    assert_true(isnan(bf16_widen(bf16_narrow(float_from_bits(0x7F800001)))));
}

TEST(every_target_converts_halves_alike)
{
    enum { COUNT = 3 * 0x7C00 - 1 };
    float *values = alloc_zeroed(COUNT, sizeof *values), *back = alloc_zeroed(COUNT, sizeof *back);
    uint16_t *halves = alloc_zeroed(COUNT, sizeof *halves);
    for (int i = 0; i < COUNT; i++) { /* every half, the tie above it, and a point between */
        float low = f16_widen((uint16_t)(i / 3)), high = i / 3 < 0x7BFF ? f16_widen((uint16_t)(i / 3 + 1)) : low;
        values[i] = (i % 2 ? -1.0F : 1.0F) * (low + (high - low) * (float[]){0, 0.5F, 0.75F}[i % 3]);
    }
    for (enum isa isa = 0; isa <= isa_best(); isa++) {
        codec_for(isa)->narrow(TYPE_F16, values, COUNT, halves);
        codec_for(isa)->decode(TYPE_F16, halves, COUNT, back);
        for (int i = 0; i < COUNT; i++)
            assert_true(halves[i] == f16_narrow(values[i]) && back[i] == f16_widen(halves[i]));
    }
    free(halves);
    free(back);
    free(values);
}

TEST(printable_text_cannot_steer_a_terminal)
{
    struct text text = {0};
    text_add_printable(&text, span_of("a\033[2J\r\né中\xC2\x9B\xFF\xC0\xAF"));
    assert_string_equal(text.data, "a\\x1b[2J\\x0d\\né中\\xc2\\x9b\\xff\\xc0\\xaf");
    text_free(&text);
}

TEST(json_takes_what_python_writes)
{
    struct error err;
    json_t *object = json_parse(span_of("\xEF\xBB\xBF{\"a\": [-Infinity, NaN], \"NaN\": \"\\\" Infinity\", \"big\": "
                                        "1000000000000000019884624838656,\r\n"
                                        "\"n\": 5, \"x\": 0.1234567890123456789012}"),
                                0, &err);
    assert_non_null(object);
    assert_string_equal(json_text(object, "NaN"), "\" Infinity");
    assert_true(json_is_string(json_array_get(json_object_get(object, "a"), 0)));
    assert_int_equal(json_integer_value(json_object_get(object, "n")), 5);
    assert_float_equal(json_real_value(json_object_get(object, "x")), 0.12345679, 1e-7);
    json_decref(object);

    assert_null(json_parse(span_of("{\n\"a\": 1,\n}"), 0, &err));
    assert_non_null(strstr(err.text, "line 3"));
}

TEST(a_map_keeps_its_first_value_through_growth)
{
    static int32_t keys[1000];
    struct map map = {0};
    for (int round = 0; round < 2; round++)
        for (int32_t i = 0; i < 1000; i++) {
            keys[i] = 7 * i;
            assert_int_equal(map_add(&map, (struct span){(char *)&keys[i], 4}, i + round), round == 0);
        }
    for (int32_t key = 0; key < 7000; key++)
        assert_int_equal(map_find(&map, (struct span){(char *)&key, 4}), key % 7 ? -1 : key / 7);
    map_free(&map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(halves_have_their_defined_values),
        cmocka_unit_test(every_target_converts_halves_alike),
        cmocka_unit_test(printable_text_cannot_steer_a_terminal),
        cmocka_unit_test(json_takes_what_python_writes),
        cmocka_unit_test(a_map_keeps_its_first_value_through_growth),
    };
    return cmocka_run_group_tests_name("common", tests, NULL, NULL);
}
