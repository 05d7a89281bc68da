// One graph, compiled and run between guard pages, and held against the reference interpreter.
#pragma once

#include "tests/support/choices.h"

struct symbol_value {
    const char *name;
    int64_t value;
};

// An output may be off by absolute + relative * (the largest expected magnitude).
struct tolerance {
    double absolute, relative;
};

struct trial {
    struct context *context;
    const char *text; // the graph
    LIST(struct symbol_value) bindings;
    LIST(struct tolerance) tolerances; // for each output; the last serves for any more
    LIST(const char *) rewrites;       // that must fire

    const char *target; // NULL for the host
    const char *plan;   // what is forced, or NULL
    int threads;
    bool evaluator;        // in place of generated code
    bool pack_constants;   // it is then run again, with other values for the inputs that vary
    bool other_strides;    // than the declared ones
    bool flush_with_start; // of its mapping; otherwise a tensor ends at the guard page
};

enum verdict {
    VERDICT_PASSED,
    VERDICT_REFUSED,
    VERDICT_WRONG,
    VERDICT_UNFUSED,
    VERDICT_CRASHED,
};

// Chooses how the graph is run.
void trial_choose_settings(struct trial *trial, struct choices *choices);

// Float inputs of the data role are multiples of 1/4 in [-2, 2], which every float type holds.
// Integers are at most TRIAL_INTEGER_BOUND in magnitude, but for 8-bit ones, which take any value.
enum {
    TRIAL_INTEGER_BOUND = 20
};

// Adds what went wrong to `report`.
enum verdict trial_run(const struct trial *trial, struct text *report);

// The graph, under comments that say how it was run.
const char *trial_text(const struct trial *trial);
