/* cmocka, seeded numbers, and running the commands in a scratch folder. */
#ifndef INGOT_TESTS_SUPPORT_TESTING_H
#define INGOT_TESTS_SUPPORT_TESTING_H

#include "common/cpu.h"
#include "common/json.h"
#include "common/memory.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

/* cmocka has a `fail` too. */
#undef fail
#define CMOCKA_DISABLE_DEPRECATION_WARNINGS /* Debian 12's cmocka lacks what version 2 prefers */
#include <cmocka.h>

#define TEST(name) static void name([[maybe_unused]] void **state)

/* The test runs in an empty folder, with $TINY and $SAMPLE naming the demo's checkpoint and text. */
#define scratch_test(name) cmocka_unit_test_setup_teardown(name, scratch_enter, scratch_leave)
int scratch_enter(void **state);
int scratch_leave(void **state);

/* Runs a shell command that must exit with `status` and print `expected` on either stream. */
void expect(int status, const char *expected, const char *format, ...) PRINTF(3, 4);

#define expect_ok(...) expect(0, "", __VA_ARGS__)

/* A command that must fail with this message, and leave no `out*` file. */
#define expect_refusal(expected, ...) (expect(1, expected, __VA_ARGS__), expect_no_output())
#define expect_usage(expected, ...) (expect(2, expected, __VA_ARGS__), expect_no_output())
void expect_no_output(void);

/* About the last command. These stay valid until the next one. */
const char *last_stdout(void);
bool last_printed(const char *text);
json_t *last_json(void);
double last_number(const char *key);

/* The value that `ingot-inspect --key` prints, as JSON text. */
void expect_key(const char *model, const char *key, const char *value);

/* A field of a tensor in the JSON that the last command printed. */
const char *last_tensor_text(const char *tensor, const char *field);

void write_file(const char *path, const void *bytes, size_t size);
void write_text(const char *path, const char *text);

uint32_t random_bits(uint64_t *seed);
float random_normal(uint64_t *seed);

/* The L2 distance over the norm of `expected`. */
double relative_error(const float *found, const float *expected, int64_t count);

#endif
