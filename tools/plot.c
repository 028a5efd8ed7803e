#include "tools/plot.h"

#include "tools/gate.h"

#include <math.h>

enum { WIDTH = 760, HEIGHT = 320, LEFT = 64, RIGHT = 24, TOP = 14, BOTTOM = 46 };

/* Below this, a figure is the noise of F32. */
#define LEAST_Y 1e-6

const char *plot_colour(int series)
{
    static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                          "#e69f00", "#56b4e9", "#555",    "#882255"};
    return colours[series % (int)COUNT_OF(colours)];
}

/* The y values are decimal logarithms. */
struct frame {
    struct point low, high;
};

static struct point place(struct frame frame, double x, double log_y)
{
    return (struct point){LEFT + (x - frame.low.x) / (frame.high.x - frame.low.x) * (WIDTH - LEFT - RIGHT),
                          HEIGHT - BOTTOM -
                              (log_y - frame.low.y) / (frame.high.y - frame.low.y) * (HEIGHT - TOP - BOTTOM)};
}

static double log_of(double y)
{
    return log10(fmax(y, LEAST_Y));
}

static struct frame frame_around(const struct series *series, int count)
{
    struct frame frame = {{INFINITY, INFINITY}, {-INFINITY, -INFINITY}};
    for (const struct series *each = series; each < series + count; each++)
        for (const struct point *point = each->points; point < each->points + each->count; point++) {
            frame.low = (struct point){fmin(frame.low.x, point->x), fmin(frame.low.y, floor(log_of(point->y)))};
            frame.high = (struct point){fmax(frame.high.x, point->x), fmax(frame.high.y, floor(log_of(point->y)) + 1)};
        }
    double margin = frame.high.x > frame.low.x ? (frame.high.x - frame.low.x) / 20 : fmax(frame.high.x / 10, 0.1);
    frame.low.x -= margin;
    frame.high.x += margin;
    return frame;
}

/* 1, 2 or 5 times a power of ten. */
static double tick_step(double range)
{
    double power = pow(10, floor(log10(range / 4))), share = range / 4 / power;
    return power * (share < 2 ? 1 : share < 5 ? 2 : 5);
}

static void add_axes(struct text *svg, struct frame frame, const char *x_title, const char *y_title, bool whole_x)
{
    static const int multiples[] = {1, 2, 5};
    for (int decade = (int)frame.low.y; decade <= frame.high.y; decade++)
        for (int i = 0; i < (frame.high.y - frame.low.y > 3 || decade == frame.high.y ? 1 : 3); i++) {
            double y = place(frame, 0, decade + log10(multiples[i])).y;
            text_add_format(svg,
                            "<path class='grid' d='M%d %.1fH%d'/><text x='%d' y='%.1f' text-anchor='end'>%g</text>",
                            LEFT, y, WIDTH - RIGHT, LEFT - 6, y + 4, multiples[i] * pow(10, decade));
        }
    double step = fmax(tick_step(frame.high.x - frame.low.x), whole_x);
    for (int64_t tick = (int64_t)ceil(frame.low.x / step); (double)tick * step <= frame.high.x; tick++) {
        double x = place(frame, (double)tick * step, 0).x;
        text_add_format(svg, "<path class='grid' d='M%.1f %dV%d'/><text x='%.1f' y='%d' text-anchor='middle'>%g</text>",
                        x, TOP, HEIGHT - BOTTOM, x, HEIGHT - BOTTOM + 16, (double)tick * step);
    }
    text_add_format(svg,
                    "<text x='%d' y='%d' text-anchor='middle'>%s</text>"
                    "<text transform='translate(12 %d) rotate(-90)' text-anchor='middle'>%s</text>\n",
                    (WIDTH + LEFT - RIGHT) / 2, HEIGHT - 8, x_title, (HEIGHT + TOP - BOTTOM) / 2, y_title);
}

void plot_series(struct text *svg, const struct series *series, int count, const char *x_title, const char *y_title,
                 bool whole_x)
{
    struct frame frame = frame_around(series, count);
    if (!(frame.low.x < frame.high.x))
        return;
    text_add_format(svg, "<svg viewBox='0 0 %d %d' role='img' aria-label='%s by %s'>", WIDTH, HEIGHT, y_title, x_title);
    add_axes(svg, frame, x_title, y_title, whole_x);
    for (int s = 0; s < count; s++) {
        struct point last = {0};
        text_add_format(svg, "<g fill='%s' stroke='%s' stroke-width='1.5'>", plot_colour(s), plot_colour(s));
        for (int i = 0; i < series[s].count; i++) {
            struct point value = series[s].points[i], at = place(frame, value.x, log_of(value.y));
            if (i)
                text_add_format(svg, "<path d='M%.1f %.1fL%.1f %.1f'/>", last.x, last.y, at.x, at.y);
            text_add_format(svg, "<circle cx='%.1f' cy='%.1f' r='%d'><title>", at.x, at.y, series[s].count > 1 ? 2 : 5);
            text_add_markup(svg, series[s].label);
            text_add_format(svg, ": %.4g at %.5g</title></circle>", value.y, value.x);
            last = at;
        }
        text_add_string(svg, "</g>\n");
    }
    text_add_string(svg, "</svg>\n");
}

/* An error that is not finite is null. */
static double error_in(const json_t *cell)
{
    return json_is_number(cell) ? json_number_value(cell) : INFINITY;
}

struct heat_map {
    double low, high, width, height; /* the colours' range, and a cell's size */
    int columns;
};

static void add_cell(struct text *svg, struct heat_map map, struct point at, double error)
{
    double heat = fmin((error - map.low) / (map.high - map.low), 1);
    text_add_format(svg, "<rect x='%.2f' y='%.2f' width='%.2f' height='%.2f' fill='hsl(%.0f,85%%,%.0f%%)'>", at.x, at.y,
                    map.width, map.height, 50 - 50 * heat, 88 - 56 * heat);
}

/* The colours span at least a doubling, so that an even model looks even. */
static struct heat_map measure_map(const json_t *errors)
{
    const json_t *row, *cell;
    struct heat_map map = {INFINITY, LEAST_Y};
    FOR_EACH (row, errors)
        FOR_EACH (cell, row) {
            map.low = fmin(map.low, json_number_value(cell));
            map.high = fmax(map.high, json_number_value(cell));
            map.columns = (int)json_array_size(row);
        }
    map.high = fmax(map.high, 2 * map.low);
    map.width = fmin((double)(WIDTH - LEFT - RIGHT) / MAX(map.columns, 1), 40);
    map.height = fmin(fmax(map.width / 2, 8), 16);
    return map;
}

static void add_map_labels(struct text *svg, struct heat_map map, int rows)
{
    double bottom = TOP + rows * map.height;
    for (int row = 0; row < rows; row += (int)ceil(14 / map.height))
        text_add_format(svg, "<text x='%d' y='%.1f' text-anchor='end'>%d</text>", LEFT - 6,
                        TOP + (row + 0.5) * map.height + 4, row);
    for (int column = 0; column < map.columns; column += (int)fmax(tick_step(map.columns / 2.0), 1))
        text_add_format(svg, "<text x='%.1f' y='%.1f' text-anchor='middle'>%d</text>",
                        LEFT + (column + 0.5) * map.width, bottom + 16, column);
    text_add_format(
        svg,
        "<text transform='translate(12 %.1f) rotate(-90)' text-anchor='middle'>Layer</text>"
        "<text x='%d' y='%.1f'>Expert. Weight error runs from %.3g (pale) to %.3g (dark); a dot marks an expert "
        "that no traced token reached.</text>",
        (TOP + bottom) / 2, LEFT, bottom + 36, map.low, map.high);
}

void plot_experts(struct text *svg, const json_t *errors, const json_t *layers)
{
    const json_t *row, *cell;
    struct heat_map map = measure_map(errors);
    int rows = (int)json_array_size(errors);
    if (!map.columns)
        return;
    text_add_format(svg, "<svg viewBox='0 0 %d %.0f' role='img' aria-label='Weight error by expert'>", WIDTH,
                    TOP + BOTTOM + rows * map.height);
    FOR_EACH (row, errors)
        FOR_EACH (cell, row) {
            const json_t *tokens =
                json_array_get(json_object_get(json_array_get(layers, row_at), "expert_tokens"), cell_at);
            struct point at = {LEFT + (double)cell_at * map.width, TOP + (double)row_at * map.height};
            add_cell(svg, map, at, error_in(cell));
            text_add_format(svg, "<title>layer %zu, expert %zu: %.4g</title></rect>\n", row_at, cell_at,
                            error_in(cell));
            if (tokens && !json_integer_value(tokens))
                text_add_format(svg, "<circle cx='%.1f' cy='%.1f' r='%.1f' fill='#246'/>", at.x + map.width / 2,
                                at.y + map.height / 2, fmin(map.width / 3, 2));
        }
    add_map_labels(svg, map, rows);
    text_add_string(svg, "</svg>\n");
}
