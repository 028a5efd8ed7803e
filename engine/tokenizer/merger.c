#include "engine/tokenizer/merger.h"

#include "common/memory.h"

#include <stdlib.h>

/* A symbol is stored at the index of its first byte. A size of 0 marks one that was merged away. */
struct symbol {
    int32_t id, size, previous;
};

struct candidate {
    float rank; /* the lowest merges first */
    int32_t left, size, result;
};

static bool before(struct candidate a, struct candidate b)
{
    return a.rank < b.rank || (a.rank == b.rank && a.left < b.left);
}

static void push(struct merger *merger, struct candidate candidate)
{
    int64_t at = merger->heap_size++;
    for (; at && before(candidate, merger->heap[(at - 1) / 2]); at = (at - 1) / 2)
        merger->heap[at] = merger->heap[(at - 1) / 2];
    merger->heap[at] = candidate;
}

static struct candidate pop(struct merger *merger)
{
    struct candidate *heap = merger->heap, top = heap[0], last = heap[--merger->heap_size];
    int64_t at = 0;
    for (int64_t child = 1; child < merger->heap_size; at = child, child = 2 * child + 1) {
        child += child + 1 < merger->heap_size && before(heap[child + 1], heap[child]);
        if (!before(heap[child], last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return top;
}

/* Queues the merge of the symbol at `left` with the next one, if there is such a merge. */
static void consider(struct merger *merger, const struct tokenizer *tokenizer, struct span word, int32_t left)
{
    if (left < 0 || left + merger->symbols[left].size == (int64_t)word.size)
        return;
    const struct symbol *first = &merger->symbols[left], *second = first + first->size;
    int32_t size = first->size + second->size;
    if (tokenizer->scores) {
        int32_t id = map_find(&tokenizer->ids, (struct span){word.data + left, (size_t)size});
        if (id != NO_TOKEN)
            push(merger, (struct candidate){-(float)meta_real(tokenizer->scores, id), left, size, id});
    } else {
        int32_t pair[2] = {first->id, second->id};
        int32_t rank = map_find(&tokenizer->ranks, (struct span){(const char *)pair, sizeof pair});
        if (rank >= 0)
            push(merger, (struct candidate){(float)rank, left, size, tokenizer->merges[rank].result});
    }
}

/* BPE starts from bytes. SentencePiece starts from characters, trusting each lead byte for the length. */
static struct symbol first_symbol(const struct tokenizer *tokenizer, struct span word, int32_t at, int32_t previous)
{
    uint8_t byte = (uint8_t)word.data[at];
    if (!tokenizer->scores)
        return (struct symbol){tokenizer->byte_ids[byte], 1, previous};
    size_t size = MIN(utf8_announced_length(byte), word.size - (size_t)at);
    return (struct symbol){map_find(&tokenizer->ids, (struct span){word.data + at, size}), (int32_t)size, previous};
}

/* A symbol that is no token falls back to its bytes, and a byte that is no token is dropped. */
static void emit(const struct tokenizer *tokenizer, struct symbol symbol, const char *bytes, struct token_list *tokens)
{
    if (symbol.id != NO_TOKEN)
        APPEND(tokens->ids, tokens->count, symbol.id);
    for (int32_t i = 0; symbol.id == NO_TOKEN && i < symbol.size; i++)
        if (tokenizer->byte_ids[(uint8_t)bytes[i]] != NO_TOKEN)
            APPEND(tokens->ids, tokens->count, tokenizer->byte_ids[(uint8_t)bytes[i]]);
}

void merge_word(struct merger *merger, const struct tokenizer *tokenizer, struct span word, struct token_list *tokens)
{
    int32_t end = (int32_t)word.size;
    if (end > merger->capacity) { /* each merge takes one candidate and adds at most two */
        merger->capacity = end;
        merger->symbols = alloc_resized(merger->symbols, word.size, sizeof *merger->symbols);
        merger->heap = alloc_resized(merger->heap, 2 * word.size, sizeof *merger->heap);
    }
    struct symbol *symbols = merger->symbols;
    for (int32_t at = 0, previous = -1; at < end; previous = at, at += symbols[at].size) {
        symbols[at] = first_symbol(tokenizer, word, at, previous);
        consider(merger, tokenizer, word, previous);
    }

    while (merger->heap_size) {
        struct candidate best = pop(merger);
        struct symbol *left = &symbols[best.left], *right = left + left->size;
        if (!left->size || left->size >= best.size || left->size + right->size != best.size)
            continue;
        *left = (struct symbol){best.result, best.size, left->previous};
        right->size = 0;
        if (best.left + best.size < end)
            left[best.size].previous = best.left;
        consider(merger, tokenizer, word, left->previous);
        consider(merger, tokenizer, word, best.left);
    }
    for (int32_t at = 0; at < end; at += symbols[at].size)
        emit(tokenizer, symbols[at], word.data + at, tokens);
}

void merger_free(struct merger *merger)
{
    free(merger->symbols);
    free(merger->heap);
    *merger = (struct merger){0};
}
