/* Ingot's quantizer and evaluator, for other programs. Link with `pkg-config --libs ingot`.
 *
 * A job uses as many threads as OpenMP is set to. It prints nothing, and ends the process only if it cannot get a small
 * allocation. A model is a checkpoint folder or a GGUF. */
#ifndef INGOT_H
#define INGOT_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Holds the callbacks and the last error. One thread at a time may use it. */
struct ingot;

/* Either function may be NULL. They are called one at a time, from any of a job's threads. */
struct ingot_callbacks {
    void (*note)(void *context, const char *text);
    void (*progress)(void *context, int64_t done, int64_t total, const char *unit);
    void *context;
};

/* `callbacks` may be NULL. */
struct ingot *ingot_open(const struct ingot_callbacks *callbacks);
void ingot_close(struct ingot *ingot);

/* Why the last call returned false. Like a note, it may quote a file, control characters and all. */
const char *ingot_error(const struct ingot *ingot);

const char *ingot_version(void);

struct ingot_quantization {
    const char *source, *output;
    const char *mix;     /* such as "Q4_K_M" or "BF16" */
    const char *imatrix; /* may be NULL */
    bool replace;        /* an output that exists */
};

/* Writes the GGUF that ingot-quantize would. The same call resumes a job that was killed. */
bool ingot_quantize(struct ingot *ingot, const struct ingot_quantization *job);

struct ingot_evaluation {
    const char *model, *text;
    const char *reference; /* a model or a stored reference; may be NULL */
    int context, chunks;   /* 0 for ingot-perplexity's defaults */
};

/* The second line is 0 without a reference. */
struct ingot_scores {
    double ppl, ppl_error;
    double reference_ppl, kld_mean, kld_p99, same_top;
    int64_t tokens_scored;
};

/* Measures as ingot-perplexity does. */
bool ingot_evaluate(struct ingot *ingot, const struct ingot_evaluation *job, struct ingot_scores *scores);

#ifdef __cplusplus
}
#endif

#endif
