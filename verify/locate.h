/* Says where a model's error lies, from a trace of its layers and a comparison of its weights. */
#ifndef INGOT_VERIFY_LOCATE_H
#define INGOT_VERIFY_LOCATE_H

#include "verify/compare.h"
#include "verify/trace.h"

/* An object with `layers`, `suspect`, `traced_tokens`, `worst_weights` and `expert_errors`, as docs/gate.md has them.
 * An empty trace or comparison leaves its keys out. */
json_t *locate_error(const struct model *model, const struct trace *trace, const struct comparison *comparison);

#endif
