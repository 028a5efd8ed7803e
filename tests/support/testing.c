#include "tests/support/testing.h"

#include "common/file.h"

#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    char *home, *folder;
    struct text out, err;
    json_t *json;
} scratch;

static int shell(const char *command)
{
    int status = system(command); /* NOLINT(cert-env33-c,bugprone-command-processor): tests are command lines */
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void export_path(const char *name, const char *relative)
{
    char *path = path_join(scratch.home, relative);
    setenv(name, path, 1);
    free(path);
}

static void forget_last(void)
{
    text_free(&scratch.out);
    text_free(&scratch.err);
    json_decref(scratch.json);
    scratch.json = NULL;
}

int scratch_enter(void **)
{
    scratch.home = getcwd(NULL, 0);
    export_path("TINY", "tests/data/tiny-moe");
    export_path("SAMPLE", "tests/data/sample.txt");
    scratch.folder = path_join(getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", "ingot-test-XXXXXX");
    return mkdtemp(scratch.folder) && setenv("SCRATCH", scratch.folder, 1) == 0 ? chdir(scratch.folder) : -1;
}

int scratch_leave(void **)
{
    int status = chdir(scratch.home) | shell("rm -rf \"$SCRATCH\"");
    forget_last();
    free(scratch.folder);
    free(scratch.home);
    return status;
}

void expect(int status, const char *expected, const char *format, ...)
{
    char command[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(command, sizeof command, format, args);
    va_end(args);

    char *line = alloc_printf("(%s) >.stdout 2>.stderr </dev/null", command);
    int found = shell(line);
    free(line);
    struct error err;
    forget_last();
    assert_true(file_load(".stdout", 64 * MIB, &scratch.out, &err) &&
                file_load(".stderr", 64 * MIB, &scratch.err, &err));
    if (found != status || !last_printed(expected))
        fail_msg("`%s` exited %d; expected %d and '%s'\n%.400s\n%.400s", command, found, status, expected,
                 scratch.out.data, scratch.err.data);
}

void expect_no_output(void)
{
    glob_t found;
    int result = glob("out*", 0, NULL, &found);
    globfree(&found);
    assert_int_equal(result, GLOB_NOMATCH);
}

const char *last_stdout(void)
{
    return scratch.out.data;
}

bool last_printed(const char *text)
{
    return strstr(scratch.out.data, text) || strstr(scratch.err.data, text);
}

json_t *last_json(void)
{
    if (!scratch.json)
        scratch.json = json_loads(scratch.out.data, 0, NULL);
    assert_non_null(scratch.json);
    return scratch.json;
}

double last_number(const char *key)
{
    assert_true(json_is_number(json_object_get(last_json(), key)));
    return json_number_value(json_object_get(last_json(), key));
}

void expect_key(const char *model, const char *key, const char *value)
{
    expect_ok("ingot-inspect %s --key %s | tr -d '\\n'", model, key);
    assert_string_equal(last_stdout(), value);
}

const char *last_tensor_text(const char *tensor, const char *field)
{
    size_t index;
    json_t *entry;
    json_array_foreach (json_object_get(last_json(), "tensors"), index, entry)
        if (strcmp(json_text(entry, "name"), tensor) == 0)
            return json_text(entry, field);
    return "absent";
}

void write_file(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");
    bool written = file && fwrite(bytes, 1, size, file) == size;
    assert_true(file && fclose(file) == 0 && written);
}

void write_text(const char *path, const char *text)
{
    write_file(path, text, strlen(text));
}

uint32_t random_bits(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*seed >> 32);
}

float random_normal(uint64_t *seed)
{
    double radius = sqrt(-2 * log((random_bits(seed) + 1.0) / 0x1p32));
    return (float)(radius * cos(2 * M_PI * random_bits(seed) / 0x1p32));
}

double relative_error(const float *found, const float *expected, int64_t count)
{
    double error = 0, norm = 0;
    for (int64_t i = 0; i < count; i++) {
        error += pow((double)found[i] - expected[i], 2);
        norm += pow(expected[i], 2);
    }
    return sqrt(error / norm);
}
