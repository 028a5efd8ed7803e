#include "verify/default_text.h"

/* The assembler looks for the file from the project's root, where make runs. */
__asm__(".pushsection .rodata\n"
        ".globl default_text_begin, default_text_end\n"
        ".hidden default_text_begin, default_text_end\n"
        "default_text_begin:\n"
        ".incbin \"verify/default_text/text.txt\"\n"
        "default_text_end:\n"
        ".byte 0\n"
        ".popsection");

extern const char default_text_begin[] __attribute__((visibility("hidden")));
extern const char default_text_end[] __attribute__((visibility("hidden")));

struct span default_text(void)
{
    return (struct span){default_text_begin, (uintptr_t)default_text_end - (uintptr_t)default_text_begin};
}
