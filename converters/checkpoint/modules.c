#include "converters/checkpoint/modules.h"

#include <stdio.h>

void naming_find_prefix(struct naming *naming)
{
    const char *const prefixes[] = {naming->arch->model_prefix, "",
                                    "model.language_model.",    "language_model.model.",
                                    "language_model.",          "thinker.model."};
    int most = -1;
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        char start[MAX_MODULE_NAME];
        int count = 0;
        snprintf(start, sizeof start, "%s%s%s", naming->root, prefixes[i], naming->arch->layer_prefix);
        for (int t = 0; t < naming->store->count; t++)
            count += span_starts(span_of(naming->store->tensors[t].name), start);
        naming->prefix = count > most ? prefixes[i] : naming->prefix;
        most = MAX(most, count);
    }
}

static int spell_prefix(const struct naming *naming, struct wanted wanted, char name[MAX_MODULE_NAME])
{
    const struct arch *arch = naming->arch;
    const char *prefix = naming->prefix;
    int layer = wanted.layer;
    if (wanted.spec->role == T_OUTPUT) /* beside the "model." that ends the prefix, or at the top */
        return snprintf(name, MAX_MODULE_NAME, "%s%.*s", naming->root,
                        span_ends(span_of(prefix), ".model.") ? (int)(strlen(prefix) - strlen("model.")) : 0, prefix);
    if (layer >= naming->hp->layers && arch->predictor_prefix) {
        prefix = arch->predictor_prefix;
        layer = wanted.spec->flags & BESIDE_LAYERS ? NO_LAYER : layer - naming->hp->layers;
    }
    return layer == NO_LAYER
               ? snprintf(name, MAX_MODULE_NAME, "%s%s", naming->root, prefix)
               : snprintf(name, MAX_MODULE_NAME, "%s%s%s%d.", naming->root, prefix, arch->layer_prefix, layer);
}

static void spell(struct module *module, const char *pattern, int expert)
{
    char *own = module->name + module->own_name_at;
    size_t room = MAX_MODULE_NAME - (size_t)module->own_name_at;
    const char *hole = strstr(pattern, "{e}");
    if (hole)
        snprintf(own, room, "%.*s%d%s", (int)(hole - pattern), pattern, expert, hole + strlen("{e}"));
    else
        snprintf(own, room, "%s", pattern);
}

struct module module_find(const struct naming *naming, struct wanted wanted)
{
    struct module module = {0};
    module.own_name_at = spell_prefix(naming, wanted, module.name);
    for (int fused = 1; !module.stored && fused >= 0; fused--) {
        const char *patterns = fused ? wanted.spec->fused : wanted.spec->name;
        module.fused = fused;
        for (char pattern[CHOICE_MAX]; !module.stored && choices_next(&patterns, pattern);) {
            spell(&module, pattern, wanted.expert);
            module.stored = naming->suffixes ? module_part(naming->store, module.name, naming->suffixes)
                                             : module_weights(naming->store, module.name);
        }
    }
    return module;
}

void module_list_names(const struct naming *naming, struct wanted wanted, const char *ending, struct error *err)
{
    const char *patterns = wanted.spec->name ? wanted.spec->name : wanted.spec->fused;
    struct module module;
    module.own_name_at = spell_prefix(naming, wanted, module.name);
    for (char pattern[CHOICE_MAX]; choices_next(&patterns, pattern);) {
        spell(&module, pattern, wanted.expert);
        error_append(err, "%s%s%s", module.name, ending, patterns ? " or " : "");
    }
}
