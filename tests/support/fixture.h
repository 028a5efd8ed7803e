/* A small seeded checkpoint in memory, to bend and then save. It knows transformers' names by itself. */
#ifndef INGOT_TESTS_SUPPORT_FIXTURE_H
#define INGOT_TESTS_SUPPORT_FIXTURE_H

#include "formats/model/arch.h"
#include "tests/support/testing.h"

/* By default: two layers, a width of 64 in 4 heads with 2 for keys, an FFN of 96, and the demo's 1024 tokens. */
#define FIXTURE_WIDTH 64
#define FIXTURE_FF 96
#define FIXTURE_EXPERTS 3
#define MIXTRAL JSON({"architectures" : ["MixtralForCausalLM"], "num_local_experts" : 3, "num_experts_per_tok" : 2})

struct fixture_tensor {
    char name[128];
    const char *dtype; /* F32, F16 and BF16 are saved as such */
    struct shape shape;
    float *values; /* for any other type, they are its bytes */
};

struct fixture {
    json_t *config, *tokenizer;
    struct fixture_tensor *tensors;
    int count;
};

/* A Llama model, with `settings` (JSON) laid over its config before the tensors are made. */
struct fixture fixture_new(const char *settings);

/* Lays JSON over an object. */
void patch(json_t *object, const char *changes);

/* Seeded values that BF16 and F16 both hold exactly. It moves the tensors before it. */
struct fixture_tensor *fixture_add(struct fixture *fixture, const char *name, struct shape shape);
struct fixture_tensor *fixture_find(struct fixture *fixture, const char *name);
void fixture_remove(struct fixture *fixture, const char *name);

/* Replaces the folder, and frees the fixture. Several shards come with an index. */
void fixture_save(struct fixture *fixture, const char *folder, int shards);

/* Both at once, in one file. */
void save_model(const char *folder, const char *settings);

/* Saves the model of a record in tests/data/logits as "m", and returns the record. */
json_t *save_recorded(const char *file);

/* Random bits, or with `fill` all codes at one extreme. Blocks are drawn again until their values are moderate. */
uint8_t *random_weights(enum type type, int64_t count, int fill);

#endif
