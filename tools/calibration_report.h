/* What ingot-quantize says about a calibration. Each function does nothing if `job` is NULL. */
#ifndef INGOT_TOOLS_CALIBRATION_REPORT_H
#define INGOT_TOOLS_CALIBRATION_REPORT_H

#include "tools/calibration_job.h"

/* A dry run estimates the time. Any other scores `output`, a model or an expert folder, against the source. */
bool calibration_finish(struct calibration_job *job, const struct session *session, const char *output,
                        bool is_expert_folder, bool dry_run, struct error *err);

json_t *calibration_json(const struct calibration_job *job);
void print_calibration(const struct calibration_job *job, int64_t disk_bytes);

#endif
