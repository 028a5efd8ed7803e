#include "verify/reference.h"

#include "common/digest.h"
#include "converters/reader.h"
#include "quant/stream.h"
#include "verify/audit.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#define VERSION 1
#define FILE_TYPE "ingot-reference"
#define KEY(name) "ingot.reference." name

enum { STATES, HEAD };

static const char *const tensor_names[] = {"states", "output.weight"};

static uint64_t digest_of_tokens(const struct corpus *corpus, int64_t chunk)
{
    return digest_bytes(0, corpus->tokens + chunk * corpus->length, corpus->length * (int64_t)sizeof *corpus->tokens);
}

static void copy_key(struct meta *to, const struct meta *from, const char *key)
{
    const struct meta_entry *entry = meta_find(from, key);
    if (!entry)
        return;
    struct meta_entry *copy = meta_put(to, key, entry->type, entry->is_array);
    text_add(&copy->bytes, entry->bytes.data, entry->bytes.size);
    copy->count = entry->count;
}

static void describe(struct meta *meta, const struct model *model, const struct corpus *corpus, struct span text)
{
    struct text settings = json_document(audit_list_settings(model));
    meta_set_string(meta, "general.type", span_of(FILE_TYPE));
    meta_set_u32(meta, KEY("version"), VERSION);
    meta_set_u32(meta, KEY("context"), corpus->length);
    meta_set(meta, KEY("text_digest"), META_U64, &(uint64_t){digest_span(0, text)});
    struct meta_entry *digests = meta_put(meta, KEY("token_digests"), META_U64, true);
    for (int64_t chunk = 0; chunk < corpus->chunks; chunk++)
        meta_add(digests, &(uint64_t){digest_of_tokens(corpus, chunk)});
    meta_set(meta, KEY("logit_divisor"), META_F32, &model->hp.logit_divisor);
    meta_set(meta, KEY("logit_cap"), META_F32, &model->hp.logit_cap);
    meta_set_string(meta, KEY("settings"), text_span(&settings));
    copy_key(meta, &model->meta, "tokenizer.ggml.tokens");
    copy_key(meta, &model->meta, "tokenizer.ggml.token_type");
    text_free(&settings);
}

bool reference_create(struct reference_writer *writer, const char *path, const struct model *model,
                      const struct corpus *corpus, struct span text, const struct file_set *inputs, struct error *err)
{
    const struct view *head = model_head(model)->views;
    struct model layout = {0};
    for (int i = STATES; i <= HEAD; i++) {
        struct tensor tensor = {
            .shape = shape_of(2, head->columns, i == HEAD ? head->rows : corpus_scored_count(corpus), 1)};
        snprintf(tensor.name, sizeof tensor.name, "%s", tensor_names[i]);
        model_add_tensor(&layout, tensor, 1);
    }
    writer->places[STATES].type = TYPE_F32;
    writer->places[HEAD].type = head->factor == 0 && head->type < GGML_TYPE_COUNT ? head->type : TYPE_F32;
    describe(&layout.meta, model, corpus, text);
    bool ok = gguf_lay_out(&writer->output, &layout, path, &(struct split_options){0}, writer->places, err) &&
              output_create(&writer->output, inputs, err);
    model_close(&layout);
    return ok;
}

bool reference_add(struct reference_writer *writer, struct pass *pass, int64_t first, struct error *err)
{
    struct backend *backend = pass->engine->backend;
    int64_t row_bytes = type_bytes(TYPE_F32, pass->hidden.columns), size = pass->hidden.rows * row_bytes;
    if (!buffer_reserve(&writer->rows, size, err))
        return false;
    return backend->ops->download(backend, pass->hidden, writer->rows.data, err) &&
           output_write(writer->output.files, writer->places[STATES].offset + first * row_bytes, writer->rows.data,
                        size, err);
}

static bool write_head_rows(void *context, const struct unit *unit, struct workspace *workspace, struct error *err)
{
    struct reference_writer *writer = context;
    struct placement place = writer->places[HEAD];
    int64_t row_bytes = type_bytes(place.type, unit->view->columns);
    const void *rows =
        place.type == TYPE_F32 ? unit_decode(unit, &workspace->strip, 0, unit->count, FLT_MAX, "", err) : unit->stored;
    return rows && output_write(writer->output.files, place.offset + unit->first * row_bytes, rows,
                                unit->count * row_bytes, err);
}

bool reference_finish(struct reference_writer *writer, const struct model *model, enum isa isa, struct error *err)
{
    const struct tensor *head = model_head(model);
    struct stream_job job = {model,
                             &(struct piece){head->views, head},
                             1,
                             .row_multiple = 1,
                             .isa = isa,
                             .reporter = &(struct reporter){0},
                             .run = write_head_rows,
                             .context = writer};
    return stream_run(&job, err) && output_commit(&writer->output, err);
}

void reference_close(struct reference_writer *writer)
{
    output_close(&writer->output);
    buffer_free(&writer->rows);
}

static bool has_tensors(const struct model *model, int64_t positions, int64_t vocabulary)
{
    bool ok = model->tensor_count == 2 && vocabulary <= MAX_VOCABULARY;
    for (int i = STATES; ok && i <= HEAD; i++) {
        const struct tensor *tensor = &model->tensors[i];
        struct shape shape = shape_of(2, model->tensors->shape.dims[0], i == HEAD ? vocabulary : positions, 1);
        ok = strcmp(tensor->name, tensor_names[i]) == 0 && shape_equal(&tensor->shape, &shape) &&
             shape_size(&shape) > 0 && type_is_decodable(tensor_type(tensor));
    }
    return ok;
}

static bool bind(struct model *model, struct error *err)
{
    const struct meta *meta = &model->meta;
    struct hparams *hp = &model->hp;
    const struct meta_entry *digests, *tokens;
    int version = 0;
    if (!meta_read(meta, KEY("version"), META_U32, &version, err))
        return false;
    if (version != VERSION)
        return fail(err, "is a reference of version %d; this Ingot reads version %d", version, VERSION);
    if (!meta_read(meta, KEY("context"), META_U32, &hp->context, err) ||
        !meta_read(meta, KEY("logit_divisor"), META_F32, &hp->logit_divisor, err) ||
        !meta_read(meta, KEY("logit_cap"), META_F32, &hp->logit_cap, err) ||
        !meta_expect(meta, KEY("token_digests"), META_U64, true, &digests, err) ||
        !meta_expect(meta, "tokenizer.ggml.tokens", META_STRING, true, &tokens, err))
        return false;
    if (!digests || !tokens || hp->context < MIN_CONTEXT || hp->context > MAX_CONTEXT || !(hp->logit_divisor > 0) ||
        !has_tensors(model, corpus_scored_count(&(struct corpus){NULL, hp->context, digests->count}), tokens->count))
        return fail(err, "is a damaged reference; make it again with --save-reference");
    hp->vocab = (int)tokens->count;
    hp->embd = (int)model->tensors->shape.dims[0];
    model->tensors[HEAD].role = T_OUTPUT;
    model_index(model);
    return true;
}

bool reference_open(struct subject *subject, const char *path, struct error *err)
{
    struct model *model = &subject->model;
    if (path_is_folder(path))
        return true;
    if (!model_open(model, path, &(struct read_options){READ_CONTAINER, .reporter = &(struct reporter){0}}, err))
        return false;
    if (strcmp(meta_string(&model->meta, "general.type"), FILE_TYPE) != 0) {
        model_close(model);
        return true;
    }
    if (!bind(model, err))
        return fail_in(err, "%s", path);
    subject->states = model->tensors[STATES].views;
    return true;
}

int reference_context(const struct subject *reference)
{
    return reference->model.hp.context;
}

bool reference_match(const struct subject *reference, struct corpus *corpus, bool chunks_given, struct span text,
                     struct error *err)
{
    const char *path = reference->model.path;
    const struct meta_entry *digests = meta_find(&reference->model.meta, KEY("token_digests"));
    const struct meta_entry *of_text = meta_find(&reference->model.meta, KEY("text_digest"));
    if (!of_text ||
        !span_equal(text_span(&of_text->bytes), (struct span){(char *)&(uint64_t){digest_span(0, text)}, 8}))
        return fail(err, "%s: was made from another text; pass that text, or make the reference again", path);
    if (corpus->length != reference_context(reference))
        return fail(err, "%s: was made with a context of %d; pass that -c, or none", path,
                    reference_context(reference));
    if (chunks_given && corpus->chunks > digests->count)
        return fail(err, "%s: has only %" PRId64 " chunks; pass fewer --chunks, or none", path, digests->count);
    corpus->chunks = MIN(corpus->chunks, digests->count);
    for (int64_t chunk = 0; chunk < corpus->chunks; chunk++)
        if (memcmp(digests->bytes.data + 8 * chunk, &(uint64_t){digest_of_tokens(corpus, chunk)}, 8) != 0)
            return fail(err, "%s: was made with another tokenizer, which gave other tokens in chunk %" PRId64, path,
                        chunk + 1);
    return true;
}

json_t *reference_settings(const struct subject *reference, struct error *err)
{
    json_t *settings = json_parse(span_of(meta_string(&reference->model.meta, KEY("settings"))), 0, err);
    if (!settings)
        error_prefix(err, "%s: %s", reference->model.path, KEY("settings"));
    return settings;
}
