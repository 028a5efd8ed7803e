/* What ingot-quantize calls outputs that the user has not named. The caller frees the paths. */
#ifndef INGOT_TOOLS_OUTPUT_NAMES_H
#define INGOT_TOOLS_OUTPUT_NAMES_H

#include "converters/folder/folder.h"
#include "quant/mix.h"

/* Beside the weights, as llama-quantize names it. */
char *default_output(const struct model *model, const struct mix *mix);

/* FOLDER/NAME-MIX.gguf, after the checkpoint's folder or the GGUF's file. */
char *output_in_folder(const struct model *model, const struct mix *mix, const char *folder);

/* Beside the model; an AMX folder is named as KTransformers' own tool names it. */
char *default_folder(const struct model *model, struct folder_request request);

#endif
