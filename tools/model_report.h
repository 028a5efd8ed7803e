/* What ingot-inspect prints about one model. */
#ifndef INGOT_TOOLS_MODEL_REPORT_H
#define INGOT_TOOLS_MODEL_REPORT_H

#include "tools/command.h"

/* The metadata and the tensors, or only `key` if that is not NULL. A checkpoint first gets GGUF's keys. */
bool print_description(const struct session *session, struct model *model, const char *key, struct error *err);

#endif
