// One small graph that a rule's left side or a gradient's header matches, and values to run it on.
#pragma once

#include "ir/tensor.h"
#include "ir/text.h"

enum {
    INSTANCE_EXTENTS = 4
};

struct shape {
    int rank;
    const struct dim *extents[MAX_RANK];
};

// What a tensor had best be like, to fit the expression around it.
struct tensor_type {
    enum dtype dtype;
    struct shape shape;
};

struct instance {
    struct context *context;
    struct graph *graph;
    struct scope scope;
    uint64_t random;
    const struct dim *extents[INSTANCE_EXTENTS];
    int free_extents; // how many a sample's free names have taken
    int64_t symbols[INSTANCE_EXTENTS];
    struct tensor_type usual;
    struct table guessed; // the last value for each parameter name
    bool guessed_infinity;
    const syntax_block *left; // of a rule, or NULL
};

// ---- instance.c ---------------------------------------------------------------------------------

// A number from 0 to count - 1.
int instance_choose(struct instance *instance, int count);
// A number in [0, 1).
double instance_uniform(struct instance *instance);

// Chooses the extents and the usual type. Most tensors get `dtype`, or any if it is DTYPE_COUNT.
void instance_start(struct instance *instance, struct context *context,
                    const struct library *library, uint64_t seed, enum dtype dtype);
// Builds the left side, with its roots as the outputs. False if the guesses do not fit it.
bool instance_of_rule(struct instance *instance, const struct rule *rule);
// Builds the call, as the only output. NULL if the guesses do not fit it.
struct node *instance_of_gradient(struct instance *instance, const struct gradient *gradient);

// ---- values.c -----------------------------------------------------------------------------------

enum regime {
    REGIME_ORDINARY,
    REGIME_POSITIVE, // inside the domain of log, sqrt and pow
    REGIME_WIDE,     // past where activations usually clip or saturate
    REGIME_WHOLE,    // small whole numbers, which tie and are often 0
    REGIME_NAN,      // the same, with NaN
    REGIME_INFINITE, // the same, with so many -inf that they fill rows, and a few inf
    REGIME_EXTREME,  // with all of those, -0, and the largest and smallest numbers
    REGIME_COUNT,
};

// A tensor in the context's arena for each input of `graph`.
struct tensor *instance_values(struct instance *instance, const struct graph *graph,
                               enum regime regime);
// The outputs, in the context's arena. NULL on an error.
struct tensor *instance_run(struct instance *instance, const struct graph *graph,
                            const struct tensor *inputs);
double tensor_real(const struct tensor *tensor, int64_t element);
// Such as "[1, 0]".
const char *element_text(struct context *context, const struct tensor *tensor, int64_t element);
// The instance as a graph file. With `inputs`, they are constants in it.
const char *instance_text(struct instance *instance, const struct tensor *inputs);

// ---- rules.c, endless.c and gradients.c ---------------------------------------------------------

enum outcome {
    OUTCOME_UNFIT, // nothing was learned
    OUTCOME_AGREES,
    OUTCOME_DIFFERS,
    OUTCOME_ENDLESS, // rewriting does not stop
};

struct finding {
    enum outcome outcome;
    const char *reason;  // why the instance was unfit, or what differs; may be NULL
    const char *example; // a graph file that shows the difference
    bool matched;        // the left side was built, so the reason is the rule's own
};

struct finding try_rule(struct instance *instance, const struct rule *rule);
// Rewrites an instance that the rule fires on to the end. It agrees if that comes.
struct finding try_to_end(struct instance *instance, const struct rule *rule);
struct finding try_gradient(struct instance *instance, const struct gradient *gradient);
