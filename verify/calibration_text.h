/* The forms that a calibration text comes in: built in, plain, or JSON Lines. */
#ifndef INGOT_VERIFY_CALIBRATION_TEXT_H
#define INGOT_VERIFY_CALIBRATION_TEXT_H

#include "common/error.h"
#include "common/text.h"

/* The path that means the built-in text. A file of this name is reached as ./default. */
#define DEFAULT_TEXT_PATH "default"

/* Fills an empty `text`, which the caller frees, from a file of at most `limit` bytes. A file named *.jsonl or
 * *.ndjson, or one that starts with a record, is JSON Lines: its `text` fields are joined by a blank line. A byte-order
 * mark is dropped, and a file that is not text is refused. */
bool calibration_text_load(const char *path, int64_t limit, struct text *text, struct error *err);

/* Refuses what starts like another encoding, an archive or a binary format. */
bool text_check_format(struct span contents, struct error *err);

#endif
