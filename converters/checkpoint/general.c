/* The `general.*` keys that describe a checkpoint to people and set its default sampling. */
#include "converters/checkpoint/checkpoint.h"

#include "common/memory.h"
#include "formats/model/treatment.h"

#include <stdio.h>
#include <stdlib.h>

char *checkpoint_folder_name(const char *folder)
{
    char *path = realpath(folder, NULL);
    if (!path)
        return alloc_printf("model");

    /* A cache keeps a repository at models--OWNER--NAME/snapshots/COMMIT. */
    char *name = strrchr(path, '/');
    *name++ = '\0';
    if (span_ends(span_of(path), "/snapshots") && strstr(path, "/models--")) {
        *strrchr(path, '/') = '\0';
        name = strrchr(path, '/') + 1;
        for (char *dashes; (dashes = strstr(name, "--"));)
            name = dashes + 2;
    }
    char *copy = alloc_printf("%s", name);
    free(path);
    return copy;
}

/* "135M", or "32x132M": the experts, then the size with only one of them. */
static void set_size_label(struct model *model)
{
    double weights = 0;
    for (int i = 0; i < model->tensor_count; i++)
        weights += (double)shape_size(&model->tensors[i].shape) /
                   (tensor_is_experts(&model->tensors[i]) ? model->hp.experts : 1);
    const char *unit = "KMBT";
    weights /= 1000;
    for (; weights >= 1000 && unit[1]; unit++)
        weights /= 1000;

    char label[64] = "";
    int used = model->hp.experts ? snprintf(label, sizeof label, "%dx", model->hp.experts) : 0;
    snprintf(label + used, sizeof label - (size_t)used, "%.*f%c", weights < 10, weights, *unit);
    meta_set_string(&model->meta, "general.size_label", span_of(label));
}

static void set_sampling(const json_t *generation, struct meta *meta)
{
    static const char *const reals[][2] = {
        {"top_p", "general.sampling.top_p"},
        {"min_p", "general.sampling.min_p"},
        {"temperature", "general.sampling.temp"},
    };
    const json_t *top_k = json_member(generation, "top_k");
    if (json_is_integer(top_k))
        meta_set(meta, "general.sampling.top_k", META_I32, &(int32_t){(int32_t)json_integer_value(top_k)});
    for (size_t i = 0; i < COUNT_OF(reals); i++) {
        const json_t *value = json_member(generation, reals[i][0]);
        if (json_is_number(value))
            meta_set(meta, reals[i][1], META_F32, &(float){(float)json_number_value(value)});
    }
}

void checkpoint_read_general(struct checkpoint *checkpoint)
{
    struct model *model = checkpoint->model;
    meta_set_string(&model->meta, "general.architecture", span_of(model->arch->name));
    meta_set_string(&model->meta, "general.type", span_of("model"));

    char *folder_name = checkpoint_folder_name(checkpoint->folder);
    struct text name = {0};
    text_add_printable(&name, span_of(folder_name));
    meta_set_string(&model->meta, "general.name", text_span(&name));
    text_free(&name);
    free(folder_name);

    if (model->tensor_count)
        set_size_label(model);
    model_card_read(checkpoint->folder, &model->meta, checkpoint->options->reporter);
    set_sampling(checkpoint->generation, &model->meta);
    treatment_record(&model->meta, treatment_of_store(&model->store));
}
