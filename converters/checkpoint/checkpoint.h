/* The steps of reading a Hugging Face checkpoint folder. */
#ifndef INGOT_CONVERTERS_CHECKPOINT_CHECKPOINT_H
#define INGOT_CONVERTERS_CHECKPOINT_CHECKPOINT_H

#include "common/json.h"
#include "converters/checkpoint/modules.h"
#include "converters/reader.h"

struct checkpoint {
    struct model *model;
    const char *folder;
    const struct read_options *options;
    json_t *config;     /* with the class defaults filled in */
    json_t *generation; /* may be NULL */
    bool is_wrapper;    /* the config is that of a multimodal model's text part */
    struct naming naming;
    struct matrix_reader matrices;
};

/* Sets the architecture and hyperparameters. */
bool checkpoint_read_config(struct checkpoint *checkpoint, struct error *err);
bool checkpoint_read_layers(const json_t *config, const struct arch *arch, enum window_rule rule, struct hparams *hp,
                            struct error *err);
bool checkpoint_read_rope(const json_t *root, struct hparams *hp, struct error *err);

/* Fills the model's store from every shard. */
bool checkpoint_read_shards(struct checkpoint *checkpoint, struct error *err);

/* Turns the store into the model's tensors. Every stored tensor must be used. */
bool checkpoint_bind_tensors(struct checkpoint *checkpoint, struct error *err);

/* Sets `general.*` from the folder's name, the model card and the generation config. */
void checkpoint_read_general(struct checkpoint *checkpoint);
void model_card_read(const char *folder, struct meta *meta, const struct reporter *reporter);

#endif
