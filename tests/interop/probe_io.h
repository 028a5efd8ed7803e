/* The protocol that both probes speak. Standard input and output are sequences of records: a u32 size, then bytes.
 *
 *     PROBE tokens MODEL     each text to its i32 token ids, with no BOS and no parsing of control tokens
 *     PROBE logits MODEL     each list of i32 token ids to its F32 logits, position after position */
#ifndef INGOT_TESTS_INTEROP_PROBE_IO_H
#define INGOT_TESTS_INTEROP_PROBE_IO_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(int condition, const char *message)
{
    if (!condition) {
        fprintf(stderr, "probe: %s\n", message);
        exit(1);
    }
}

/* Returns NULL at the end. The caller frees the record. */
static inline void *read_record(uint32_t *size)
{
    if (fread(size, sizeof *size, 1, stdin) != 1)
        return NULL;
    void *bytes = malloc((size_t)*size + 1);
    require(bytes && fread(bytes, 1, *size, stdin) == *size, "short record");
    return bytes;
}

static inline void write_record(const void *bytes, size_t size)
{
    require(fwrite(&(uint32_t){(uint32_t)size}, sizeof(uint32_t), 1, stdout) == 1 &&
                (!size || fwrite(bytes, 1, size, stdout) == size),
            "cannot write");
}

#endif
