/* Writes importance matrices in both of llama-imatrix's formats. */
#ifndef INGOT_FORMATS_IMATRIX_WRITE_H
#define INGOT_FORMATS_IMATRIX_WRITE_H

#include "formats/imatrix_sum.h"

struct imatrix_target {
    const char *path;
    bool legacy, replace;
    const struct file_set *inputs; /* never written over */
};

/* Fails as writing would for a name that is taken or cannot be created. It leaves nothing behind. */
bool imatrix_check_target(struct imatrix_target target, struct error *err);

bool imatrix_write(const struct imatrix_sum *sum, struct imatrix_target target, struct error *err);

#endif
