// Reading --sweep.
#include "capi/cli/comparison.h"

#include <string.h>

enum {
    MOST_EXTENTS = 256
};

static _Noreturn void refuse_sweep(const struct experiment *experiment) {
    stop(EXIT_BAD_USAGE,
         "--sweep expects NAME=A,B,C or NAME=FIRST..LAST, with up to %d rising whole numbers from "
         "1, not '%s'",
         MOST_EXTENTS, experiment->options->sweep);
}

static int64_t read_extent(const struct experiment *experiment, const char *text) {
    uint64_t extent = 0;
    if (!parse_number(text, INT64_MAX / 2, &extent) || extent == 0)
        refuse_sweep(experiment);
    return (int64_t)extent;
}

static void add_extent(struct experiment *experiment, int64_t extent) {
    int count = experiment->count++;
    if (count == MOST_EXTENTS || (count > 0 && extent <= experiment->comparisons[count - 1].extent))
        refuse_sweep(experiment);
    experiment->comparisons[count].extent = extent;
}

// A number, or a range that doubles.
static void read_item(struct scope *scope, struct experiment *experiment, const char *item) {
    const char *dots = strstr(item, "..");
    int64_t last = read_extent(experiment, dots ? dots + 2 : item), extent = last;
    if (dots)
        extent = read_extent(experiment, scope_format(scope, "%.*s", (int)(dots - item), item));
    if (extent > last)
        refuse_sweep(experiment);
    for (; extent < last; extent *= 2)
        add_extent(experiment, extent);
    add_extent(experiment, last);
}

void read_sweep(struct scope *scope, struct experiment *experiment) {
    const char *sweep = experiment->options->sweep;
    experiment->comparisons = NEW(scope, struct comparison, sweep ? MOST_EXTENTS : 1);
    experiment->count = !sweep;
    if (!sweep)
        return;
    const char *equals = strchr(sweep, '=');
    if (!equals)
        refuse_sweep(experiment);
    experiment->swept = scope_format(scope, "%.*s", (int)(equals - sweep), sweep);
    struct words items = split_names(scope, equals + 1);
    for (int i = 0; i < items.count; i++)
        read_item(scope, experiment, items.items[i]);
}
