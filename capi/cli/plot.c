// A sweep as SVG: both sides' times above, and the speedup with its interval below.
#include "capi/cli/comparison.h"
#include "capi/cli/json.h"
#include "capi/cli/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    WIDTH = 720,
    HEIGHT = 560,
    LEFT = 90,
    RIGHT = 690,
    TICKS = 4,
    LABEL_WIDTH = 48,
};

static const char *const colours[SIDES] = {"#0b6bcb", "#c2570c"};

// Logarithmic, from values to pixels.
struct axis {
    double low, high, from, to;
};

struct plot {
    FILE *file;
    struct scope *scope;
    const struct experiment *experiment;
    struct axis x;
};

static double place(struct axis axis, double value) {
    double span = log(axis.high / axis.low);
    double share = span > 0 ? log(fmin(fmax(value, axis.low), axis.high) / axis.low) / span : 0.5;
    return axis.from + (share * (axis.to - axis.from));
}

static void cover(struct axis *axis, double value) {
    static const double margin = 1.05;
    axis->low = fmin(axis->low, value / margin);
    axis->high = fmax(axis->high, value * margin);
}

// A file's name may be any bytes, and XML takes only some.
static void draw_text(const struct plot *plot, double x, double y, const char *anchor,
                      const char *colour, const char *text) {
    json_t *valid = text_json(text);
    fprintf(plot->file, "<text x='%.1f' y='%.1f' text-anchor='%s' fill='%s'>", x, y, anchor,
            colour);
    for (const char *byte = json_string_value(valid); byte && *byte; byte++) {
        if (*byte == '<' || *byte == '>' || *byte == '&')
            fprintf(plot->file, "&#%d;", *byte);
        else
            fputc((unsigned char)*byte < ' ' ? '?' : *byte, plot->file);
    }
    fputs("</text>\n", plot->file);
    json_decref(valid);
}

static void draw_line(const struct plot *plot, double x1, double y1, double x2, double y2,
                      const char *colour) {
    fprintf(plot->file, "<line x1='%.1f' y1='%.1f' x2='%.1f' y2='%.1f' stroke='%s'/>\n", x1, y1, x2,
            y2, colour);
}

static double x_of(const struct plot *plot, int point) {
    return place(plot->x, (double)plot->experiment->comparisons[point].extent);
}

static void draw_grid(const struct plot *plot, struct axis y,
                      const char *(*label)(struct scope *scope, double value)) {
    for (int i = 0; i <= TICKS; i++) {
        double value = y.low * pow(y.high / y.low, (double)i / TICKS), at = place(y, value);
        draw_line(plot, LEFT, at, RIGHT, at, "#ddd");
        draw_text(plot, LEFT - 8, at + 4, "end", "black", label(plot->scope, value));
    }
    double labelled = -INFINITY;
    for (int i = 0; i < plot->experiment->count; i++) {
        if (x_of(plot, i) - labelled < LABEL_WIDTH)
            continue;
        labelled = x_of(plot, i);
        draw_text(plot, labelled, y.from + 18, "middle", "black",
                  scope_format(plot->scope, "%" PRId64, plot->experiment->comparisons[i].extent));
    }
}

static void draw_curve(const struct plot *plot, struct axis y, const double *values,
                       const char *colour) {
    fprintf(plot->file, "<polyline fill='none' stroke='%s' stroke-width='2' points='", colour);
    for (int i = 0; i < plot->experiment->count; i++)
        fprintf(plot->file, "%.1f,%.1f ", x_of(plot, i), place(y, values[i]));
    fputs("'/>\n", plot->file);
    for (int i = 0; i < plot->experiment->count; i++)
        fprintf(plot->file, "<circle cx='%.1f' cy='%.1f' r='3' fill='%s'/>\n", x_of(plot, i),
                place(y, values[i]), colour);
}

static void draw_times(const struct plot *plot) {
    const struct experiment *experiment = plot->experiment;
    struct axis y = {INFINITY, 0, 270, 60};
    double *times[SIDES];
    for (int side = 0; side < SIDES; side++) {
        times[side] = NEW(plot->scope, double, experiment->count);
        for (int i = 0; i < experiment->count; i++) {
            times[side][i] = experiment->comparisons[i].trials[side].run_ms;
            cover(&y, times[side][i]);
        }
    }
    draw_text(plot, LEFT, y.to - 14, "start", "black", "Run time");
    draw_grid(plot, y, time_text);
    for (int side = 0; side < SIDES; side++) {
        draw_curve(plot, y, times[side], colours[side]);
        draw_text(plot, RIGHT, y.to - 32 + (18 * side), "end", colours[side],
                  experiment->titles[side]);
    }
}

static const char *factor_text(struct scope *scope, double factor) {
    return scope_format(scope, "%.2fx", factor);
}

static void draw_speedups(const struct plot *plot) {
    const struct experiment *experiment = plot->experiment;
    struct axis y = {INFINITY, 0, 510, 340};
    double *speedups = NEW(plot->scope, double, experiment->count);
    cover(&y, 1);
    for (int i = 0; i < experiment->count; i++) {
        struct interval speedup = experiment->comparisons[i].speedup;
        speedups[i] = speedup.median;
        cover(&y, speedup.low > 0 ? speedup.low : speedup.median);
        cover(&y, isfinite(speedup.high) ? speedup.high : speedup.median);
    }
    draw_text(plot, LEFT, y.to - 14, "start", "black", "Speedup, with its 95% interval");
    draw_grid(plot, y, factor_text);
    draw_line(plot, LEFT, place(y, 1), RIGHT, place(y, 1), colours[WITHOUT]);
    for (int i = 0; i < experiment->count; i++)
        draw_line(plot, x_of(plot, i), place(y, experiment->comparisons[i].speedup.low),
                  x_of(plot, i), place(y, experiment->comparisons[i].speedup.high), colours[WITH]);
    draw_curve(plot, y, speedups, colours[WITH]);
}

const char *sweep_svg(struct scope *scope, const struct experiment *experiment) {
    char *text = NULL;
    size_t size = 0;
    struct plot plot = {open_memstream(&text, &size),
                        scope,
                        experiment,
                        {(double)experiment->comparisons[0].extent,
                         (double)experiment->comparisons[experiment->count - 1].extent, LEFT,
                         RIGHT}};
    if (!plot.file)
        stop(EXIT_BAD_INPUT, "out of memory");
    fprintf(plot.file,
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' font-family='sans-serif' "
            "font-size='13'>\n<rect width='100%%' height='100%%' fill='white'/>\n",
            WIDTH, HEIGHT);
    draw_times(&plot);
    draw_speedups(&plot);
    draw_text(&plot, (LEFT + RIGHT) / 2.0, HEIGHT - 10, "middle", "black", experiment->swept);
    fputs("</svg>\n", plot.file);
    if (fclose(plot.file) != 0)
        stop(EXIT_BAD_INPUT, "out of memory");
    scope_hold(scope, text, free);
    return text;
}
