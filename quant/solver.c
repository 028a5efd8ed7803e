#include "quant/solver.h"

#include "common/half.h"

ISA_DISPATCH(struct solver, solver)

#define IS_TYPE(name) type == TYPE_##name ||

bool type_is_encodable(enum type type)
{
    return SCALAR_TYPES(IS_TYPE) LATTICE_TYPES(IS_TYPE) type_is_float(type);
}

bool type_is_general(enum type type)
{
    return GENERAL_TYPES(IS_TYPE) LATTICE_TYPES(IS_TYPE) false;
}

float type_largest_weight(enum type type)
{
    return type == TYPE_NVFP4 ? 6 * E4M3_MAX : F16_MAX;
}
