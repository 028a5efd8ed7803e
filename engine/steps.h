/* Pieces that the halves of a layer share. */
#ifndef INGOT_ENGINE_STEPS_H
#define INGOT_ENGINE_STEPS_H

#include "engine/forward.h"
#include "engine/routing.h"

static inline struct backend *backend_of(const struct pass *pass)
{
    return pass->engine->backend;
}

/* Calls an operation of the pass's backend. */
#define OP(pass, name, ...) (backend_of(pass)->ops->name(backend_of(pass), __VA_ARGS__))

bool step_normalize(struct pass *pass, enum role role, int layer, struct matrix in, struct matrix out,
                    struct error *err);

/* Norms the residual stream and makes it the engine's `input`. */
bool step_begin(struct pass *pass, enum role norm, int layer, struct error *err);

struct product step_product(const struct pass *pass, enum role role, int layer, struct matrix out);

/* Multiplies `inner` by a matrix and adds the result to the residual stream. */
bool step_end(struct pass *pass, struct matrix inner, enum role role, int layer, struct error *err);

/* These two work on the engine's `input`. The second adds the routed experts' results to the residual stream. */
bool step_route(struct pass *pass, int layer, struct routing *routing, struct error *err);
bool step_experts(struct pass *pass, int layer, const struct routing *routing, struct error *err);

#endif
