/* Keys under an architecture's prefix, and what llama.cpp assumes where there is none. */
#ifndef INGOT_CONVERTERS_GGUF_KEYS_H
#define INGOT_CONVERTERS_GGUF_KEYS_H

#include "formats/model/model.h"

#include <math.h>
#include <stdio.h>

struct key {
    char text[128];
};

static inline struct key arch_key(const struct arch *arch, const char *name)
{
    struct key key;
    snprintf(key.text, sizeof key.text, "%s.%s", arch->name, name);
    return key;
}

static inline bool key_read(const struct model *model, const char *name, enum meta_type type, void *value,
                            struct error *err)
{
    return meta_read(&model->meta, arch_key(model->arch, name).text, type, value, err);
}

static inline void key_set_u32(struct model *model, const char *name, int value)
{
    meta_set_u32(&model->meta, arch_key(model->arch, name).text, value);
}

static inline void key_set_f32(struct model *model, const char *name, double value)
{
    meta_set(&model->meta, arch_key(model->arch, name).text, META_F32, &(float){(float)value});
}

/* It takes these depths for DeepSeek-V2-Lite and its kin. */
static inline bool gguf_ignores_query_rank(const struct model *model)
{
    int layers = model->hp.layers;
    return !(model->arch->keys & KEYS_INDEXER) &&
           (layers == 26 || layers == 27 || (layers == 48 && model->hp.vocab == 128256));
}

/* Gemma's attention scale. */
static inline float gguf_assumed_scale(const struct model *model)
{
    const struct hparams *hp = &model->hp;
    int size = hp->layers == model->arch->narrow_scale_layers ? hp->embd / hp->heads : hp->head_size;
    return 1 / sqrtf((float)size);
}

/* Sets the architecture and the hyperparameters of a model from its keys. */
bool gguf_read_hparams(struct model *model, struct error *err);

#endif
