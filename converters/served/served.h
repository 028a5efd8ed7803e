/* The steps of laying out a packed checkpoint for vLLM and SGLang. */
#ifndef INGOT_CONVERTERS_SERVED_SERVED_H
#define INGOT_CONVERTERS_SERVED_SERVED_H

#include "converters/folder/folder.h"

/* Refuses experts that the servers' kernels cannot run, listing the settings with which they can. */
bool served_check_experts(const struct folder *folder, struct error *err);

/* Whether linear layers of this role are meant to be packed, and whether the kernels can run this one so. */
bool served_wants(const struct folder *folder, const struct linear *linear);
bool served_fits(const struct folder *folder, const struct linear *linear);

/* The name of the layer into which servers fuse this role, or NULL. */
const char *served_fused_name(enum role role);

/* Whether Marlin's first format can hold the model. */
bool served_is_legacy(const struct folder *folder);

/* Adds config.json and copies of the source's other small files, and sets the folder's float and scale types. */
bool served_add_files(struct folder *folder, struct error *err);

#endif
