#include "converters/packed/packing.h"

#include <strings.h>

#define METHODS "fp8|mxfp8|compressed-tensors|gptq|awq|marlin|mxfp4|modelopt|" MARLIN_CONTAINER

static void add_block(struct packing *packing, const json_t *rows, const json_t *columns)
{
    struct scale_block block = {rows ? json_integer_value(rows) : 1, json_integer_value(columns)};
    bool valid = block.rows > 0 && block.columns > 0 && block.rows <= INT32_MAX && block.columns <= INT32_MAX;
    if (valid && packing->block_count < (int)COUNT_OF(packing->blocks))
        packing->blocks[packing->block_count++] = block;
}

static void add_blocks(struct packing *packing, const json_t *scheme)
{
    const json_t *block = json_member(scheme, "weight_block_size");
    block = block ? block : json_member(scheme, "block_structure");
    add_block(packing, json_array_get(block, 0), json_array_get(block, 1));
    add_block(packing, NULL, json_member(scheme, "group_size"));
    add_block(packing, NULL, json_member(scheme, "q_group_size"));
}

static const char *method_of(const json_t *scheme)
{
    if (*json_text(scheme, "quant_method"))
        return json_text(scheme, "quant_method");
    if (*json_text(scheme, "method"))
        return json_text(scheme, "method");
    return json_member(scheme, "load_in_4bit") ? "bitsandbytes"
           : json_member(scheme, "w_bit")      ? "awq"
           : json_member(scheme, "quant_algo") ? "modelopt"
           : json_member(scheme, "bits")       ? "gptq"
                                               : "an unnamed method";
}

static bool read_gptq(struct packing *packing, const json_t *scheme, struct error *err)
{
    const char *format = json_text(scheme, json_member(scheme, "checkpoint_format") ? "checkpoint_format" : "format");
    packing->qweight = QWEIGHT_GPTQ;
    packing->zeros_less_one = strcmp(format, "gptq_v2") != 0;
    packing->symmetric = json_is_true(json_member(scheme, "sym"));
    packing->reordered = json_is_true(json_member(scheme, "desc_act"));
    return choices_have("|gptq|gptq_v2|marlin", span_of(format)) ||
           fail(err, "the weights are in GPTQ's '%s' format, which is not supported", format);
}

static bool read_scheme(struct packing *packing, const json_t *scheme, struct error *err)
{
    const char *method = method_of(scheme), *version = json_text(scheme, "version"), *name;
    if (!choices_have(METHODS, span_of(method)))
        return fail(err, "the weights are packed by %s, which is not supported; use the F32, F16 or BF16 checkpoint",
                    method);
    if (json_object_size(json_member(scheme, "transform_config")))
        return fail(err, "the weights are rotated by a transform_config, which is not supported");
    if (strcmp(method, MARLIN_CONTAINER) == 0 &&
        json_integer_value(json_member(scheme, "version")) != MARLIN_CONTAINER_VERSION)
        return fail(err, "this Marlin container is not of version %d; a later Ingot may read it",
                    MARLIN_CONTAINER_VERSION);

    json_t *group;
    add_blocks(packing, scheme);
    json_object_foreach (json_member(scheme, "config_groups"), name, group)
        add_blocks(packing, json_member(group, "weights"));
    if (strcmp(method, "awq") != 0)
        return strcmp(method, "gptq") != 0 || read_gptq(packing, scheme, err);
    packing->qweight = QWEIGHT_AWQ;
    return !*version || strcasecmp(version, "gemm") == 0 ||
           fail(err, "the weights are in AWQ's '%s' layout; only 'gemm' is supported", version);
}

bool packing_read(struct packing *packing, const char *folder, const json_t *config, struct error *err)
{
    json_t *scheme = json_incref(json_member(config, "quantization_config"));
    bool ok = (scheme || json_read_optional(folder, "quantize_config.json", &scheme, err)) &&
              (scheme || json_read_optional(folder, "quant_config.json", &scheme, err)) &&
              (!scheme || read_scheme(packing, scheme, err));
    json_decref(scheme);
    return ok;
}
