#include "quant/solver.h"

ISA_DISPATCH(struct solver, solver)

bool type_is_encodable(enum type type)
{
#define IS_TYPE(name) type == TYPE_##name ||
    return SOLVER_TYPES(IS_TYPE) type_is_float(type);
}
