/* Views made from other views. What they refer to is kept in an arena, and maps must last as long. */
#ifndef INGOT_FORMATS_MODEL_DERIVE_H
#define INGOT_FORMATS_MODEL_DERIVE_H

#include "formats/model/view.h"

struct view view_slice(struct arena *arena, struct view base, int64_t first, int64_t rows);

/* Row i is row map[i] of the base. */
struct view view_map_rows(struct arena *arena, struct view base, const int32_t *map, int64_t rows);

#endif
