/* Merges the symbols of one word, best pair first and leftmost among equals. BPE and SentencePiece differ only in
 * which pairs merge and how they rank. */
#ifndef INGOT_ENGINE_TOKENIZER_MERGER_H
#define INGOT_ENGINE_TOKENIZER_MERGER_H

#include "engine/tokenizer/tokenizer.h"

/* Scratch space that is reused from word to word. */
struct merger {
    struct symbol *symbols;
    struct candidate *heap;
    int64_t capacity, heap_size;
};

void merge_word(struct merger *merger, const struct tokenizer *tokenizer, struct span word, struct token_list *tokens);

void merger_free(struct merger *merger);

#endif
