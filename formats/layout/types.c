#include "formats/layout/types.h"

#include <strings.h>

enum type type_from_name(const char *name)
{
    for (enum type type = 0; type < TYPE_COUNT; type++)
        if (type_name(type) && strcasecmp(name, type_name(type)) == 0)
            return type;
    return TYPE_NONE;
}
