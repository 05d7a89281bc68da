// What the parts of `compare` share. compare.c is the place to start reading.
#pragma once

#include "capi/cli/statistics.h"
#include "capi/cli/trial.h"

enum side {
    WITH,
    WITHOUT, // the baseline
    SIDES,
};

// Two programs at one size.
struct comparison {
    struct trial trials[SIDES];
    int64_t extent; // of the dimension that is swept

    double *samples[SIDES]; // milliseconds for one run, in each round
    int rounds, runs_per_sample;
    struct interval speedup;
    enum verdict verdict;

    double flops[SIDES]; // of one run
    double *differences; // by output
};

struct experiment {
    const struct options *options;
    const char *titles[SIDES];
    const char *swept; // NULL, or the dimension's name
    double peak;       // f32 operations a second, or 0 if no code is generated
    struct comparison *comparisons;
    int count;
};

static inline double share_of_peak(const struct experiment *experiment,
                                   const struct comparison *comparison, enum side side) {
    return 1e3 * comparison->flops[side] / comparison->trials[side].run_ms / experiment->peak;
}

static inline bool has_mismatch(const struct comparison *comparison) {
    return comparison->trials[WITH].mismatch || comparison->trials[WITHOUT].mismatch;
}

// rounds.c: times the bound trials in turns until there is a verdict. Each is left with its own
// outputs.
void run_rounds(struct scope *scope, const struct options *options, struct comparison *comparison);

// sweep.c: gives the experiment its comparisons, each with its extent.
void read_sweep(struct scope *scope, struct experiment *experiment);

// compare_text.c, compare_json.c and plot.c.
void print_experiment(struct scope *scope, const struct experiment *experiment);
void print_experiment_json(const struct experiment *experiment);
const char *sweep_svg(struct scope *scope, const struct experiment *experiment);
