#include "verify/calibration_text.h"

#include "common/file.h"
#include "common/json.h"
#include "verify/default_text.h"

#include <strings.h>

static const struct {
    const char *magic, *complaint;
} foreign_formats[] = {
    {"\xFF\xFE", "is UTF-16; save it as UTF-8"},
    {"\xFE\xFF", "is UTF-16; save it as UTF-8"},
    {"\x28\xB5\x2F\xFD", "is compressed with zstd; decompress it"},
    {"\xFD\x37zXZ", "is compressed with xz; decompress it"},
    {"BZh91AY&SY", "is compressed with bzip2; decompress it"},
    {"PK\x03\x04", "is a zip archive; extract the text"},
    {"PAR1\x15", "is a Parquet file; export it as JSON Lines with a \"text\" field"},
    {"GGUF\x03", "is a GGUF file, not a text"},
};

bool text_check_format(struct span contents, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(foreign_formats); i++)
        if (span_starts(contents, foreign_formats[i].magic))
            return fail(err, "%s", foreign_formats[i].complaint);
    return true;
}

static bool check_no_nul(struct span contents, struct error *err)
{
    const char *nul = memchr(contents.data, 0, contents.size);
    return !nul || fail(err, "has a NUL at byte %td, so it is binary or UTF-16; use UTF-8 text or JSON Lines",
                        nul - contents.data);
}

struct lines {
    struct span rest, line;
    int64_t number; /* of `line`, from 1 */
};

/* Moves to the next line that is not blank. */
static bool next_line(struct lines *lines)
{
    while (lines->rest.size) {
        const char *start = lines->rest.data, *newline = memchr(start, '\n', lines->rest.size);
        size_t size = newline ? (size_t)(newline - start) + 1 : lines->rest.size;
        lines->line = (struct span){start, size};
        lines->rest = (struct span){start + size, lines->rest.size - size};
        lines->number++;
        for (size_t i = 0; i < size; i++)
            if (!strchr(" \t\r\n", start[i]))
                return true;
    }
    return false;
}

static bool add_record(struct text *text, struct span line, struct error *err)
{
    json_t *record = json_parse(line, JSON_ALLOW_NUL, err);
    if (!record)
        return fail(err, "is not a valid JSON object; JSON Lines has one on each line");
    const json_t *field = json_object_get(record, "text");
    bool ok = json_is_string(field) || fail(err, "has no \"text\" field that is a string");
    struct span passage = json_span(field);
    text_add_string(text, text->size && passage.size ? "\n\n" : "");
    text_add(text, passage.data, passage.size);
    json_decref(record);
    return ok;
}

static bool add_records(struct text *text, struct span contents, struct error *err)
{
    for (struct lines lines = {.rest = contents}; next_line(&lines);)
        if (!add_record(text, lines.line, err))
            return fail_in(err, "line %" PRId64, lines.number);
    return true;
}

static bool is_json_lines(const char *path, struct span contents)
{
    const char *ending = strrchr(path, '.');
    if (ending && (strcasecmp(ending, ".jsonl") == 0 || strcasecmp(ending, ".ndjson") == 0))
        return true;
    struct lines lines = {.rest = contents};
    struct text first = {0};
    struct error ignored;
    bool found = next_line(&lines) && add_record(&first, lines.line, &ignored);
    text_free(&first);
    return found;
}

static bool add_contents(struct text *text, const char *path, struct span contents, struct error *err)
{
    if (!text_check_format(contents, err) || !check_no_nul(contents, err))
        return false;
    contents = utf8_without_mark(contents);
    if (is_json_lines(path, contents))
        return add_records(text, contents, err);
    text_add(text, contents.data, contents.size);
    return true;
}

bool calibration_text_load(const char *path, int64_t limit, struct text *text, struct error *err)
{
    if (strcmp(path, DEFAULT_TEXT_PATH) == 0) {
        struct span built_in = default_text();
        text_add(text, built_in.data, built_in.size);
        return true;
    }
    struct text contents = {0};
    bool ok = file_load(path, limit, &contents, err) &&
              (add_contents(text, path, text_span(&contents), err) || fail_in(err, "%s", path));
    text_free(&contents);
    return ok;
}
