/* The pre-tokenizers of byte-level BPE. To llama.cpp, `tokenizer.ggml.pre` names a list of split patterns. */
#ifndef INGOT_FORMATS_MODEL_PRETOKENIZER_H
#define INGOT_FORMATS_MODEL_PRETOKENIZER_H

#include "common/text.h"

#define MAX_SPLITS 6

/* What a ByteLevel step applies. */
#define GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

struct split_step {
    const char *pattern; /* as checkpoints have it, in the spelling of pretokenizer_canonical */
    const char *runtime; /* what llama.cpp matches in its place, if that differs */
};

struct pretokenizer {
    const char *names;  /* the first is the one we write */
    bool ignore_merges; /* a word that is a token as a whole skips the merges */
    bool adds_bos;      /* unless a key says otherwise */
    struct split_step steps[MAX_SPLITS];
};

/* NULL if unknown. */
const struct pretokenizer *pretokenizer_named(const char *name);

/* The one with exactly these canonical patterns, and if possible this treatment of merges; or NULL. */
const struct pretokenizer *pretokenizer_matching(const struct text *patterns, int count, bool ignore_merges);

/* Adds the pattern in the one spelling that we keep of several that mean the same. */
void pretokenizer_canonical(struct text *canonical, struct span pattern);

/* The byte-level alphabet: the character that spells a byte in a token. */
uint32_t byte_level_character(uint8_t byte);

#endif
