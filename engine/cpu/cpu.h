/* The CPU backend's state, shared by its files. */
#ifndef INGOT_ENGINE_CPU_CPU_H
#define INGOT_ENGINE_CPU_CPU_H

#include "engine/cpu/kernels.h"
#include "formats/layout/codec.h"

struct worker {
    struct buffer stored; /* weights as the file has them */
    struct buffer scratch;
};

struct cpu_backend {
    struct backend base;
    const struct codec *codec;
    const struct product_kernels *products;
    const struct attention_kernels *attention;
    const struct delta_kernels *delta;
    const struct row_kernels *rows;
    int threads;
    struct worker *workers;
    struct buffer vectors[4]; /* gains and biases in use */
};

static inline struct cpu_backend *cpu_of(struct backend *backend)
{
    return (struct cpu_backend *)backend;
}

/* Decodes a small tensor of one view into `cpu->vectors[slot]`. `*values` is NULL if the tensor is. */
bool cpu_load_vector(struct cpu_backend *cpu, const struct tensor *tensor, int slot, const float **values,
                     struct error *err);

bool cpu_multiply(struct backend *backend, struct operand *input, const struct product *products, int count,
                  struct error *err);
bool cpu_attend(struct backend *backend, const struct attention *attention, struct error *err);
bool cpu_choose_keys(struct backend *backend, const struct key_choice *choice, struct key_mask *mask,
                     struct error *err);
bool cpu_delta(struct backend *backend, const struct delta_rule *rule, struct error *err);

bool cpu_add_squares(struct backend *backend, struct matrix input, const struct product *products, int count,
                     double *sums, struct error *err);
bool cpu_energies(struct backend *backend, struct samples samples, float *energies, struct error *err);
void cpu_combine(struct backend *backend, const struct weighted_row *first, const struct weighted_row *second,
                 struct matrix out);

#endif
