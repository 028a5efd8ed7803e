/* The licence, tags and lineage in the YAML header of README.md. They change no result, so a fault here is a note. */
#include "converters/checkpoint/checkpoint.h"

#include <stdio.h>
#include <stdlib.h>
#include <yaml.h>

#define MAX_CARD (16 * MIB)
#define MAX_HEADER (64 * 1024)
#define MAX_PARENTS 64

struct card {
    yaml_document_t document;
    struct meta *meta;
};

/* Item `index` of a list of scalars, of which a lone scalar is the shortest. Its data is NULL past the end. */
static struct span item(struct card *card, const yaml_node_t *node, int index)
{
    if (node->type == YAML_SEQUENCE_NODE && node->data.sequence.items.start + index < node->data.sequence.items.top)
        node = yaml_document_get_node(&card->document, node->data.sequence.items.start[index]);
    else if (index > 0)
        return (struct span){0};
    if (node->type != YAML_SCALAR_NODE || !node->data.scalar.length)
        return (struct span){0};
    return (struct span){(const char *)node->data.scalar.value, node->data.scalar.length};
}

static void set_list(struct card *card, const char *key, const yaml_node_t *node)
{
    struct meta_entry *list = item(card, node, 0).data ? meta_put(card->meta, key, META_STRING, true) : NULL;
    for (int i = 0; list && item(card, node, i).data; i++)
        meta_add_string(list, item(card, node, i));
}

static void set_parent_field(struct card *card, int index, const char *field, struct span value)
{
    char key[64];
    snprintf(key, sizeof key, "general.base_model.%d.%s", index, field);
    meta_set_string(card->meta, key, value);
}

static void set_parents(struct card *card, const yaml_node_t *node)
{
    const char *id;
    for (int i = 0; i < MAX_PARENTS && (id = item(card, node, i).data); i++) {
        const char *slash = strchr(id, '/');
        meta_set_u32(card->meta, "general.base_model.count", i + 1);
        set_parent_field(card, i, "name", span_of(slash ? slash + 1 : id));
        if (!slash)
            continue;
        char url[512];
        snprintf(url, sizeof url, "https://huggingface.co/%s", id);
        set_parent_field(card, i, "organization", (struct span){id, (size_t)(slash - id)});
        set_parent_field(card, i, "repo_url", span_of(url));
    }
}

static void read_field(struct card *card, struct span key, const yaml_node_t *value)
{
    static const char *const strings[][2] = {
        {"license", "general.license"},
        {"license_name", "general.license.name"},
        {"license_link", "general.license.link"},
    };
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        if (span_is(key, strings[i][0]) && item(card, value, 0).data)
            meta_set_string(card->meta, strings[i][1], item(card, value, 0));
    if (span_is(key, "tags"))
        set_list(card, "general.tags", value);
    if (span_is(key, "language"))
        set_list(card, "general.languages", value);
    if (span_is(key, "base_model"))
        set_parents(card, value);
}

static bool read_header(struct span text, struct meta *meta, struct error *err)
{
    const char *end = span_starts(text, "---") ? strstr(text.data, "\n---") : NULL;
    if (!end)
        return true;
    if (end - text.data > MAX_HEADER)
        return fail(err, "README.md: the header is larger than the limit of %d KiB", MAX_HEADER / 1024);

    yaml_parser_t parser;
    struct card card = {.meta = meta};
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text.data, (size_t)(end - text.data));
    bool ok = yaml_parser_load(&parser, &card.document) || fail(err, "README.md: %s", parser.problem);
    yaml_parser_delete(&parser);
    if (!ok)
        return false;

    const yaml_node_t *root = yaml_document_get_root_node(&card.document);
    if (root && root->type == YAML_MAPPING_NODE)
        for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start; pair < root->data.mapping.pairs.top; pair++)
            read_field(&card, item(&card, yaml_document_get_node(&card.document, pair->key), 0),
                       yaml_document_get_node(&card.document, pair->value));
    yaml_document_delete(&card.document);
    return true;
}

void model_card_read(const char *folder, struct meta *meta, const struct reporter *reporter)
{
    char *path = path_join(folder, "README.md");
    struct text text = {0};
    struct error err;
    if (path_exists(path) &&
        !(file_load(path, MAX_CARD, &text, &err) && read_header(utf8_without_mark(text_span(&text)), meta, &err)))
        report_note(reporter, "%s; the model card's licence and tags are left out", err.text);
    text_free(&text);
    free(path);
}
