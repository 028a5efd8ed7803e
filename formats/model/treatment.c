#include "formats/model/treatment.h"

#include <stdio.h>
#include <stdlib.h>

#define FOLDED_KEY "quantize.folded_scales"
#define TOKENS_KEY "quantize.calibration.tokens"

static int64_t number_at(const struct meta *meta, const char *key)
{
    const struct meta_entry *entry = meta_find(meta, key);
    bool is_number = entry && !entry->is_array && (entry->type == META_BOOL || meta_type_is_integer(entry->type));
    return is_number ? meta_integer(entry, 0) : 0;
}

static int token_count(int64_t number)
{
    return (int)MAX(MIN(number, INT32_MAX), 0);
}

struct treatment treatment_of(const struct meta *meta)
{
    return (struct treatment){number_at(meta, FOLDED_KEY) != 0, token_count(number_at(meta, TOKENS_KEY))};
}

void treatment_record(struct meta *meta, struct treatment treatment)
{
    if (treatment.folded)
        meta_set(meta, FOLDED_KEY, META_BOOL, &treatment.folded);
    if (treatment.calibration_tokens)
        meta_set_u32(meta, TOKENS_KEY, treatment.calibration_tokens);
}

struct treatment treatment_of_store(const struct store *store)
{
    int64_t tokens = strtoll(json_text(store->metadata, TOKENS_KEY), NULL, 10);
    return (struct treatment){strcmp(json_text(store->metadata, FOLDED_KEY), "true") == 0, token_count(tokens)};
}

void treatment_describe(struct safetensors_header *header, struct treatment treatment)
{
    char tokens[16];
    snprintf(tokens, sizeof tokens, "%d", treatment.calibration_tokens);
    if (treatment.folded)
        safetensors_describe(header, FOLDED_KEY, "true");
    if (treatment.calibration_tokens)
        safetensors_describe(header, TOKENS_KEY, tokens);
}
