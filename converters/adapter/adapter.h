/* LoRA adapters: a PEFT folder, or a GGUF adapter. */
#ifndef INGOT_CONVERTERS_ADAPTER_ADAPTER_H
#define INGOT_CONVERTERS_ADAPTER_ADAPTER_H

#include "formats/model/derive.h"
#include "formats/model/model.h"

#define PEFT_ROOT "base_model.model."

struct adapter {
    const char *path;
    json_t *config; /* NULL for a GGUF */
    struct meta meta;
    struct store store;
    const char *prefix; /* of its modules' names, once it is known */
    double alpha;
};

/* Its files join `files`. What cannot be merged exactly is refused. */
bool adapter_open(struct adapter *adapter, const char *path, struct file_set *files, struct error *err);
void adapter_close(struct adapter *adapter);

/* Puts the tensors that a PEFT adapter holds whole in the place of a checkpoint's own. */
void adapter_replace_tensors(struct adapter *adapter, struct store *checkpoint);

/* One matrix's update: as the checkpoint has the matrix, and as GGUF has it. */
struct update {
    bool exists;
    struct low_rank stored, reshaped;
};

/* For each matrix of a role. Of `base`, only the architecture and the hyperparameters count. */
bool adapter_find(struct adapter *adapter, const struct model *base, struct arena *arena,
                  const struct tensor_spec *spec, int layer, struct update *updates, struct error *err);

/* Refuses an adapter with a tensor that was not used. */
bool adapter_check_used(const struct adapter *adapter, const struct model *base, struct error *err);

/* Makes the model's views add the updates as they are read. */
bool adapter_merge(struct adapter *adapter, struct model *model, struct error *err);

/* Opens a PEFT folder as the tensors and keys of a GGUF adapter. `model` starts zeroed, and is closed by the caller. */
bool adapter_open_as_model(struct model *model, const char *folder, const struct model *base, struct error *err);

bool adapter_is_folder(const char *path);

/* The base model that a PEFT folder names, or "". The caller frees it. */
char *adapter_base_name(const char *folder);

#endif
