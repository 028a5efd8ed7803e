/* Keys under an architecture's prefix. */
#ifndef INGOT_CONVERTERS_GGUF_KEYS_H
#define INGOT_CONVERTERS_GGUF_KEYS_H

#include "formats/model/arch.h"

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

#endif
