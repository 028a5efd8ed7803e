#include "verify/digests.h"

#include "verify/audit.h"
#include "verify/container.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

#define XXH64_DIGITS 16
#define SHA256_DIGITS 64

struct range_digest {
    const char *name;
    const struct file *file;
    int64_t offset, size;
    char hex[SHA256_DIGITS + 1];
};

static void add_to_sha256(void *state, const void *bytes, size_t size)
{
    EVP_DigestUpdate(state, bytes, size);
}

static bool digest_range(struct range_digest *range, enum digest_kind kind, struct error *err)
{
    if (kind == DIGEST_OF_TENSORS) {
        uint64_t digest;
        bool ok = file_digest(range->file, range->offset, range->size, &digest, err);
        snprintf(range->hex, sizeof range->hex, "%016" PRIx64, digest);
        return ok;
    }
    unsigned char digest[SHA256_DIGITS / 2] = {0};
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool ok = (EVP_DigestInit(state, EVP_sha256()) || fail(err, "libcrypto has no SHA-256")) &&
              file_scan(range->file, range->offset, range->size, add_to_sha256, state, err) &&
              EVP_DigestFinal(state, digest, NULL);
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(range->hex + 2 * i, 3, "%02x", digest[i]);
    EVP_MD_CTX_free(state);
    return ok;
}

static json_t *digest_ranges(struct range_digest *ranges, int count, enum digest_kind kind,
                             const struct reporter *reporter, struct error *err)
{
    struct first_error failure = FIRST_ERROR(err);
    const char *unit = kind == DIGEST_OF_FILES ? "files" : "tensors";
    int done = 0;
    report_progress(reporter, done, count, unit);
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < count; i++) {
        struct error cause;
        if (!first_error_before(&failure, i) && !digest_range(&ranges[i], kind, &cause))
            first_error_report(&failure, i, &cause);
#pragma omp critical
        report_progress(reporter, ++done, count, unit);
    }
    json_t *digests = first_error_none(&failure) ? json_object() : NULL;
    for (int i = 0; digests && i < count; i++) {
        struct text name = {0};
        text_add_printable(&name, span_of(ranges[i].name));
        json_object_set_new(digests, text_span(&name).data, json_string(ranges[i].hex));
        text_free(&name);
    }
    return digests;
}

static bool open_all_files(const char *folder, struct file_set *files, struct error *err)
{
    struct name_list names = folder_list(folder, "");
    bool ok = names.count || fail(err, "%s: has no files", folder);
    for (int i = 0; ok && i < names.count; i++) {
        char *path = path_join(folder, names.names[i]);
        ok = path_is_folder(path) || strcmp(names.names[i], "SHA256SUMS") == 0 || file_set_open(files, path, err);
        free(path);
    }
    name_list_free(&names);
    return ok;
}

json_t *digests_compute(const char *path, enum digest_kind kind, const struct reporter *reporter, struct error *err)
{
    struct container container = {0};
    struct range_digest *ranges = NULL;
    int count = 0;
    bool ok = kind == DIGEST_OF_FILES && path_is_folder(path) ? open_all_files(path, &container.files, err)
                                                              : container_open(&container, path, err);
    for (int i = 0; ok && kind == DIGEST_OF_FILES && i < container.files.count; i++) {
        const struct file *file = container.files.files[i];
        APPEND(ranges, count, (struct range_digest){path_name(file->path), file, 0, file->size});
    }
    for (int i = 0; ok && kind == DIGEST_OF_TENSORS && i < container.store.count; i++) {
        const struct stored_tensor *tensor = &container.store.tensors[i];
        int64_t size = container.kind == CONTAINER_SAFETENSORS ? tensor->bytes
                                                               : type_bytes(tensor->type, shape_size(&tensor->shape));
        APPEND(ranges, count, (struct range_digest){tensor->name, tensor->file, tensor->offset, size});
    }
    json_t *digests = ok ? digest_ranges(ranges, count, kind, reporter, err) : NULL;
    free(ranges);
    container_close(&container);
    return digests;
}

/* sha256sum marks a name with '*' in binary mode. */
static bool parse_line(char *line, json_t *digests[DIGEST_KINDS])
{
    enum digest_kind kind = span_starts(span_of(line), "xxh64 ") ? DIGEST_OF_TENSORS : DIGEST_OF_FILES;
    char *hex = kind == DIGEST_OF_FILES ? line : line + strlen("xxh64") + strspn(line + strlen("xxh64"), " ");
    size_t digits = strspn(hex, "0123456789abcdefABCDEF");
    if (digits != (kind == DIGEST_OF_FILES ? SHA256_DIGITS : XXH64_DIGITS) || hex[digits] != ' ' ||
        (hex[digits + 1] != ' ' && hex[digits + 1] != '*'))
        return false;
    char *name = hex + digits + 2;
    for (size_t i = 0; i < digits; i++)
        hex[i] |= 'a' - 'A';
    name += span_starts(span_of(name), "./") ? 2 : 0;
    return json_object_set_new(digests[kind], name, json_stringn(hex, digits)) == 0;
}

bool digests_parse(struct span list, json_t *digests[DIGEST_KINDS], struct error *err)
{
    list = utf8_without_mark(list);
    if (!utf8_valid(list) || memchr(list.data, 0, list.size))
        return fail(err, "is not UTF-8 text");
    char *copy = alloc_printf("%.*s", (int)list.size, list.data), *rest = copy;
    bool ok = true;
    for (int number = 1; ok && rest; number++) {
        char *line = strsep(&rest, "\n");
        line[strcspn(line, "\r")] = '\0';
        ok = !*line || parse_line(line, digests) ||
             fail(err, "line %d is neither sha256sum's nor a tensor's xxh64", number);
    }
    free(copy);
    return ok && (json_object_size(digests[0]) + json_object_size(digests[1]) || fail(err, "lists no digests"));
}

int digests_compare(const json_t *found, const json_t *listed, bool may_list_more, json_t *findings)
{
    const char *name;
    json_t *digest;
    int matches = 0;
    json_object_foreach ((json_t *)found, name, digest) {
        const json_t *expected = json_object_get(listed, name);
        if (json_equal(digest, expected))
            matches++;
        else
            audit_add(findings, "%s %s", name, expected ? "differs" : "is not in the list");
    }
    json_object_foreach ((json_t *)listed, name, digest)
        if (!may_list_more && !json_object_get(found, name))
            audit_add(findings, "%s is missing", name);
    return matches;
}
