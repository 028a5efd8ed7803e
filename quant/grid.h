/* What the solver knows about a type: the values it can hold, and how hard to search among them. */
#ifndef INGOT_QUANT_GRID_H
#define INGOT_QUANT_GRID_H

#include "formats/layout/planar.h"
#include "quant/lattice.h"
#include "quant/solver.h"

/* `count` evenly spaced distances, in steps of the grid, by which an extreme weight may lie past the end of the grid.
 */
struct overshoots {
    int count;
    float first, last;
};

#define MAX_STARTS 25

struct search {
    /* A symmetric grid puts the largest weight at its low end (`main`) or at its high end (`flipped`). An affine grid
     * tries every pair of `main` overshoots, one for each end. Coarse steps are counted up from `main.first`. */
    struct overshoots main, flipped;
    int refits;

    /* The errors of large weights count more. Where importance is not trusted, they tend to meet large inputs; and
     * on the coarsest grid, plain least squares would shrink them all. */
    bool emphasis;
};

/* Steps that are stored as a small float: so few lie near a group's range that each is tried. */
struct coarse_steps {
    float least, most; /* 0 for F16 steps */
    float precision;   /* the gap between neighbours, over the power of two below them */
};

struct grid {
    int group, groups; /* weights that share a scale; groups in a block */
    bool affine, has_table, positive_steps;
    float low, high;                   /* the extreme levels */
    float levels[16], midpoints[4][8]; /* of a table; the midpoints are in the order of a binary search */
    float codes[16];                   /* that a table's levels are stored as */
    struct coarse_steps coarse;
    const struct lattice *lattice; /* with one, only the groups and the emphasis apply */
    int zero;
    float scale_low, scale_high; /* the range of a block's integer sub-scales */
    int scale_zero;
    struct search search;
};

/* Trusted importance is so uneven that clipping a large weight often pays, so it gets a wider search. */
struct grid grid_for(enum type type, bool trusted_importance);

/* A group too long for a list of overshoots gets none. */
struct grid grid_for_integers(const struct integer_grid *integers, bool trusted_importance);

#endif
