/* Reads a weighted row a vector at a time, without its weight. */
#ifndef INGOT_ENGINE_CPU_WEIGHTED_ROW_H
#define INGOT_ENGINE_CPU_WEIGHTED_ROW_H

#include "common/simd.h"
#include "engine/matrix.h"

INLINE vfloat load_difference(struct weighted_row row, int64_t at, int64_t columns)
{
    vfloat values = v_load_some(row.values + at, columns - at, 0);
    return row.minus ? values - v_load_some(row.minus + at, columns - at, 0) : values;
}

#endif
