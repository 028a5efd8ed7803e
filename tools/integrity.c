#include "tools/integrity.h"

#include "verify/container.h"

#include <stdio.h>

#define MAX_LIST (100 * MIB)

bool run_validation(const struct session *session, const char *path, const char *experts, struct error *err)
{
    struct read_options options = {READ_MODEL, session->tokenizer_pre, &session->reporter, session->adapter};
    const char *what;
    if (!container_validate(path, &options, experts, session->isa, &what, err))
        return false;
    if (session->json) {
        print_json(json_pack("{sb ss}", "valid", true, "as", what));
        return true;
    }
    print_text(span_of(path), 0);
    printf(": is valid as %s, and every value in use is finite\n", what);
    return true;
}

bool print_digests(const struct session *session, const char *path, enum digest_kind kind, struct error *err)
{
    json_t *digests = digests_compute(path, kind, &session->reporter, err), *digest;
    const char *name;
    if (!digests)
        return false;
    if (session->json)
        print_json(json_incref(digests));
    else
        json_object_foreach (digests, name, digest)
            printf("%s%s  %s\n", kind == DIGEST_OF_TENSORS ? "xxh64  " : "", json_string_value(digest), name);
    json_decref(digests);
    return true;
}

bool check_digests(const struct session *session, const char *path, const char *list, struct error *err)
{
    json_t *listed[DIGEST_KINDS] = {json_object(), json_object()}, *findings = json_array();
    struct text text = {0};
    int matches[DIGEST_KINDS] = {0};
    bool ok = file_load(list, MAX_LIST, &text, err) &&
              (digests_parse(text_span(&text), listed, err) || fail_in(err, "%s", list));
    for (enum digest_kind kind = 0; kind < DIGEST_KINDS; kind++) {
        json_t *found =
            ok && json_object_size(listed[kind]) ? digests_compute(path, kind, &session->reporter, err) : json_object();
        ok = ok && found;
        if (ok && kind == DIGEST_OF_FILES && path_is_folder(path)) { /* a list cannot hold its own digest */
            json_object_del(found, path_name(list));
            json_object_del(listed[kind], path_name(list));
        }
        if (ok)
            matches[kind] =
                digests_compare(found, listed[kind], kind == DIGEST_OF_FILES && !path_is_folder(path), findings);
        json_decref(found);
        json_decref(listed[kind]);
    }
    if (ok && json_array_size(findings)) {
        ok = fail(err, "%s: does not match %s:", path, list);
        for (size_t i = 0; i < json_array_size(findings); i++)
            error_append(err, "\n  %s", json_string_value(json_array_get(findings, i)));
    }
    if (ok && session->json)
        print_json(json_pack("{si si}", "tensors", matches[DIGEST_OF_TENSORS], "files", matches[DIGEST_OF_FILES]));
    else if (ok)
        printf("All digests match: %d of tensors, %d of files\n", matches[DIGEST_OF_TENSORS], matches[DIGEST_OF_FILES]);
    json_decref(findings);
    text_free(&text);
    return ok;
}
