/* The calibration text that is built into the library. default_text/CREDITS.md lists its sources. */
#ifndef INGOT_VERIFY_DEFAULT_TEXT_H
#define INGOT_VERIFY_DEFAULT_TEXT_H

#include "common/text.h"

/* UTF-8, in static storage. */
struct span default_text(void);

#endif
