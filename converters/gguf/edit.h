/* Metadata changes that a user asks for. */
#ifndef INGOT_CONVERTERS_GGUF_EDIT_H
#define INGOT_CONVERTERS_GGUF_EDIT_H

#include "formats/meta.h"

/* `KEY=int:1`, `KEY=float:1.5`, `KEY=bool:true` or `KEY=str:text`. A key that exists keeps its exact type. */
bool edit_override(struct meta *meta, const char *assignment, struct error *err);

bool edit_remove(struct meta *meta, const char *key, struct error *err);

/* A JSON object of `general.*` keys, as convert_hf_to_gguf.py's --metadata reads. */
bool edit_from_json(struct meta *meta, const char *path, struct error *err);

/* Reads a template as Python would: UTF-8, with CRLF as LF. A byte-order mark is dropped. */
bool chat_template_load(const char *path, struct text *text, struct error *err);

#endif
