// What a name in the pipeline's options stands for.
#pragma once

#include "passes/pipeline.h"

#define FOLD_CONSTANTS "fold_constants"

struct normalizer {
    const char *name;
    int (*run)(struct graph *graph);
};

// The normalize phase, in order. Ends with an entry whose name is NULL.
extern const struct normalizer normalizers[];

enum step_kind {
    STEP_UNKNOWN,
    STEP_PHASE,
    STEP_RULE,
    STEP_FOLDING,
    STEP_NORMALIZER,
    STEP_HOST_PASS,
    STEP_FUSION,
};

struct step {
    enum step_kind kind;
    const char *title; // as reports spell it
    union {
        enum pipeline_phase phase;
        const struct rule *rule;
        const struct normalizer *normalizer;
        const struct host_pass *pass;
        enum fusion fusion;
    };
};

typedef LIST(struct step) step_list;

// What is added hides what is built in, unless `name` has the built-in prefix.
struct step find_step(const struct graph *graph, const char *name);

// The suggestion_text() for a name that is no step's.
const char *step_suggestion(const struct graph *graph, const char *name);

// `names` has commas between. An unknown one abandons the work.
step_list find_steps(const struct graph *graph, const char *names);
