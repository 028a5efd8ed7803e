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

/* Through the pass's observer, if it has one. */
bool step_multiply(struct pass *pass, struct operand *input, struct product *products, int count, struct error *err);

/* Multiplies `inner` by a matrix, into the engine's `update`. */
bool step_project(struct pass *pass, struct matrix inner, enum role role, int layer, struct matrix *update,
                  struct error *err);

/* The same, and adds the result to the residual stream, through `norm` if the model norms both sides of a half. */
bool step_end(struct pass *pass, struct matrix inner, enum role role, enum role norm, int layer, struct error *err);

/* Row t turns as position `positions[t]`, or t if that is NULL, does in a sequence of `length`. */
bool step_make_rope_table(struct pass *pass, const struct rope *rope, int which, const int64_t *positions,
                          int64_t length, struct error *err);

/* In place of the backend's `attend`, under self-extend. It moves the keys. */
bool step_attend_extended(struct pass *pass, const struct attention *attention, struct error *err);

/* Of the rotation, the caller gives the pairs and the heads' layout. */
void step_rotate(struct pass *pass, int layer, struct rotation rotation, struct positions positions,
                 struct matrix heads);

/* The first half of a layer, between its norm and its output matrix. A mixer reads the engine's `input`, and leaves in
 * `out` a row for each of `rows`, the rows of the kept positions. */
struct mixing {
    int layer;
    struct positions kept;
    const int32_t *rows;
    int64_t row_count;
    struct matrix out;
};

bool mix_by_latent(struct pass *pass, struct mixing *mixing, struct error *err);
bool mix_by_delta_rule(struct pass *pass, struct mixing *mixing, struct error *err);

/* The scratch values that latent attention needs for each token, besides its result. */
int64_t latent_values_per_token(const struct hparams *hp);

/* The steps of pass_ffn in a layer with experts. The first makes the engine's `input`, on which the others work; the
 * last two add their results to the residual stream. */
bool step_begin_ffn(struct pass *pass, int layer, struct error *err);
bool step_route(struct pass *pass, int layer, struct routing *routing, struct error *err);
bool step_experts(struct pass *pass, int layer, const struct routing *routing, struct error *err);
bool step_shared_expert(struct pass *pass, int layer, struct error *err);

#endif
