/* What a checkpoint's configuration says about its packed weights, where their tensors cannot. */
#ifndef INGOT_CONVERTERS_PACKED_PACKING_H
#define INGOT_CONVERTERS_PACKED_PACKING_H

#include "common/json.h"

#define MARLIN_CONTAINER "ingot-marlin"
#define MARLIN_CONTAINER_VERSION 1

/* Weights that share a scale. */
struct scale_block {
    int64_t rows, columns;
};

struct packing {
    enum { QWEIGHT_UNKNOWN, QWEIGHT_GPTQ, QWEIGHT_AWQ } qweight;
    bool zeros_less_one; /* GPTQ v1 */
    bool symmetric;      /* GPTQ's zero points are not read */
    bool reordered;      /* GPTQ's act-order */
    struct scale_block blocks[16];
    int block_count;
};

/* From the `quantization_config` of `config`, or from the file that early GPTQ and AWQ tools put beside it. A method
 * that cannot be read is refused by name. */
bool packing_read(struct packing *packing, const char *folder, const json_t *config, struct error *err);

#endif
