/* A stored reference: what a model gives its head at each scored position of a text, and the head. It is a GGUF with
 * the tensors `states` and `output.weight`, and the keys that reference.c names. */
#ifndef INGOT_VERIFY_REFERENCE_H
#define INGOT_VERIFY_REFERENCE_H

#include "converters/gguf/writer.h"
#include "verify/evaluate.h"

struct reference_writer {
    struct output output;
    struct placement places[2];
    struct buffer rows;
};

/* `output.replace` may be set before. `inputs` are files that the path must not lead to. */
bool reference_create(struct reference_writer *writer, const char *path, const struct model *model,
                      const struct corpus *corpus, struct span text, const struct file_set *inputs, struct error *err);

/* `pass` has reached the head, and `first` is the number of its first scored position. */
bool reference_add(struct reference_writer *writer, struct pass *pass, int64_t first, struct error *err);
bool reference_finish(struct reference_writer *writer, const struct model *model, enum isa isa, struct error *err);
void reference_close(struct reference_writer *writer);

/* Opens the file as a subject that has only a head. If it is anything else, `states` stays NULL and nothing is open. */
bool reference_open(struct subject *subject, const char *path, struct error *err);

/* The tokens in a chunk. */
int reference_context(const struct subject *reference);

/* Refuses another text, context or tokenization. Unless `chunks_given`, it cuts the corpus to the stored chunks. */
bool reference_match(const struct subject *reference, struct corpus *corpus, bool chunks_given, struct span text,
                     struct error *err);

/* What audit_list_settings gave for the model. NULL on failure. */
json_t *reference_settings(const struct subject *reference, struct error *err);

#endif
