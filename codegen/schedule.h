// A kernel plan to tile IR, with the memory that joins the kernels.
//
// Every dim here is over the graph's symbols and one more, numbered graph->symbols.count, which is
// the run's thread count.
#pragma once

#include "codegen/target.h"
#include "codegen/tile.h"
#include "ir/plan.h"

enum {
    // A preparing kernel is scheduled for this many threads, so that its result is the same for
    // every run. No more than these run a preparing step.
    PREPARING_THREADS = 16
};

enum storage_kind {
    STORAGE_INPUT,
    STORAGE_OUTPUT,
    STORAGE_EXTREME, // an output that the plan has for an index check
    STORAGE_CONSTANT,
    STORAGE_TEMPORARY, // live from the first step that names it to the last
    STORAGE_PREPARED,  // written by a preparing step, and kept from run to run
};

struct storage {
    enum storage_kind kind;
    int port;                // of an input or output, or the number of an extreme
    const struct dim *bytes; // of the other kinds
    const void *data;        // of a constant
};

struct step {
    const char *name; // such as "matmul"
    struct tile_kernel *kernel;
    LIST(int) arguments;             // a storage for each of the kernel's arguments
    const struct dim *flops, *bytes; // arithmetic, and the size of what it loads and stores
    int position;                    // of its kernel in the plan
    const char *plan;                // of a product, as a line that can be forced
    bool prepares;                   // reads only constant inputs, so need not run again
    bool awaits_checks; // it updates an input, and must not run if an index check has failed
    // It may run beside the steps before it, back to the last one that is not independent.
    bool is_independent;
};

// An output that may be given the very memory and strides of an input.
struct in_place {
    int output, input;
};

// While `is_due` is positive, code that knew the symbol's value would be much faster.
struct specialization {
    int symbol;
    const struct dim *is_due;
};

struct schedule {
    LIST(struct storage) storages;
    LIST(struct step) steps;
    LIST(struct in_place) in_place;
    LIST(struct specialization) specializations;
};

struct schedule_options {
    bool pack_constants; // inputs marked constant are packed by preparing steps
    const char *plan;    // NULL, or what to force on the kernels' plans
};

// NULL on an error.
struct schedule *schedule_plan(const struct plan *plan, const struct target *target,
                               struct schedule_options options);
