#pragma once
#include <stdlib.h>
#define knob(name, value)                   \
    ({                                      \
        static float cached;                \
        static int set;                     \
        if (!set) {                         \
            const char *e = getenv(name);   \
            cached = e ? atof(e) : (value); \
            set = 1;                        \
        }                                   \
        cached;                             \
    })
