/* Scores models on a corpus, side by side and a wave of chunks at a time. */
#ifndef INGOT_VERIFY_EVALUATE_H
#define INGOT_VERIFY_EVALUATE_H

#include "common/reporter.h"
#include "engine/device.h"
#include "engine/head.h"
#include "verify/corpus.h"

#define USUAL_WAVE_MEMORY 320000000

struct subject {
    struct model model;
    enum arithmetic arithmetic;
    struct token_score *scores; /* filled in: one for each scored position, in order; the caller frees them */
    const struct view *states;  /* of a stored reference: the head's input at each scored position */
};

struct evaluation {
    struct subject *subjects;
    int count;
    bool has_reference; /* then it is the first subject */
    const struct corpus *corpus;
    int64_t memory; /* for activations, or -1 for the usual; a wave has at least one chunk whatever this is */
    enum isa isa;
    const struct reporter *reporter;
    struct device *device; /* NULL for the CPU */

    struct observer *observer; /* if set, it sees every position once at every matrix, the head included */
    bool unscored;             /* no logits are computed; any scores are the caller's work */
    int64_t period;            /* if not 0, a wave ends at every multiple of this many chunks */

    struct self_extend extend;

    /* Called, if set, with a wave's passes when they have reached the head. */
    bool (*at_head)(const struct evaluation *evaluation, struct pass *passes, int64_t first, struct error *err);

    /* Called, if set, when the chunks from `first` up to `end` are done. */
    bool (*wave_done)(const struct evaluation *evaluation, int64_t first, int64_t end, struct error *err);
    void *context;
};

/* Models whose vocabularies differ are refused, and so is any score that is not finite. */
bool evaluate(const struct evaluation *evaluation, struct error *err);

#endif
