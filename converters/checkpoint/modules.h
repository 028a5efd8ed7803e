/* Finds the module that holds a role, by the names that checkpoints and adapters give it. */
#ifndef INGOT_CONVERTERS_CHECKPOINT_MODULES_H
#define INGOT_CONVERTERS_CHECKPOINT_MODULES_H

#include "converters/packed/matrix.h"
#include "formats/model/model.h"

/* How one set of files names the modules of a model. */
struct naming {
    const struct store *store;
    const struct arch *arch;
    const struct hparams *hp;
    const char *root;     /* starts every name */
    const char *prefix;   /* then this, except in the head's and in those of Qwen's predictors */
    const char *suffixes; /* a module is there if a tensor has its name and one of these; NULL for its weights */
};

struct wanted {
    const struct tensor_spec *spec;
    int layer, expert;
};

struct module {
    char name[MAX_MODULE_NAME];
    int own_name_at;              /* past the prefixes of the model and the layer */
    struct stored_tensor *stored; /* NULL if the files have no such module */
    bool fused;
};

/* Sets the prefix to the one that most of the store's names have. A multimodal wrapper has its own. */
void naming_find_prefix(struct naming *naming);

/* Tries the spec's fused names, then its own. */
struct module module_find(const struct naming *naming, struct wanted wanted);

/* Adds to a message the names that the module could have had. */
void module_list_names(const struct naming *naming, struct wanted wanted, const char *ending, struct error *err);

#endif
