/* Plots as inline SVG. Labels are escaped here. */
#ifndef INGOT_TOOLS_PLOT_H
#define INGOT_TOOLS_PLOT_H

#include "common/json.h"

struct point {
    double x, y;
};

struct series {
    const char *label;
    struct point *points;
    int count;
};

/* A colour that tells series apart. */
const char *plot_colour(int series);

/* The y axis is logarithmic. With `whole_x`, ticks fall on integers. */
void plot_series(struct text *svg, const struct series *series, int count, const char *x_title, const char *y_title,
                 bool whole_x);

/* `errors` has an array of the experts' for each layer. `layers` is a trace's, and may be NULL. */
void plot_experts(struct text *svg, const json_t *errors, const json_t *layers);

#endif
