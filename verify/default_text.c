#include "verify/default_text.h"

static const unsigned char text[] = {
#embed "default_text/text.txt" suffix(, 0)
};

struct span default_text(void)
{
    return (struct span){(const char *)text, sizeof text - 1};
}
