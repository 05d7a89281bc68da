// Work on rows that needs reductions of those rows, such as a softmax, cut into sweeps.
//
// A reduction is known after the sweep that sums it, so whatever uses it waits for a later sweep.
// What a later sweep needs again is computed again if it is cheap, and saved if it is not.
#pragma once

#include "codegen/schedule/lower.h"

// One store of the program. The schedule may fill in its place late.
struct work {
    struct store store;
    const struct member *member; // of a reduction or a consumer
    int sweep;
    const struct expr *result;     // of a row reduction
    const struct buffer *saved_in; // where its sweep also saves the value, if anywhere
};

// An expression that the schedule supplies.
struct source {
    const struct expr *value;
    int sweep;   // the first that can use it
    bool costly; // it must not be asked for in two sweeps
};

struct row_program {
    LIST(struct source) sources;
    LIST(struct work) works;
    int sweep_count;
};

// The first sweep in which `value` is known.
int earliest_sweep(struct context *context, const struct row_program *program,
                   const struct expr *value);
void add_work(struct context *context, struct row_program *program, struct store store,
              const struct member *member);

// Lowers a row reduction at `point`, and makes `result`, a load, stand for it afterwards. `partial`
// is where its terms are combined.
void add_row_reduction(struct lowering *lowering, struct row_program *program,
                       const struct member *member, const struct point *point, struct store partial,
                       const struct expr *result);

// Where saved values go: each gets a local buffer of `elements`, and is at `index` in it.
struct saving {
    const struct dim *elements;
    const struct expr *index;
};

// Adds the works that save values, and makes later sweeps load them.
void save_between_sweeps(struct builder *builder, struct row_program *program,
                         const struct expr *column, struct saving saving);
