// Guessing an argument from its parameter's name and default, and from the call's other arguments.
#pragma once

#include "passes/check/instance.h"

enum {
    GUESSED_MAX_RANK = 5
};

// The arguments of one call. Those not chosen yet are `none`.
struct site {
    const struct callee *callee;
    struct value *arguments;
    struct tensor_type result;
};

static inline bool one_in(struct instance *instance, int times) {
    return instance_choose(instance, times) == 0;
}

static inline const struct dim *guess_extent(struct instance *instance) {
    return instance->extents[instance_choose(instance, INSTANCE_EXTENTS)];
}

// ---- site.c -------------------------------------------------------------------------------------

// `names` has spaces between.
bool parameter_is(const struct parameter *parameter, const char *names);
// Whether the parameter mostly takes tensors. The others are chosen after these, to fit them.
bool takes_tensor(const struct parameter *parameter);
bool site_is(const struct site *site, enum op op);
struct value site_argument(const struct site *site, const char *name);
// The first tensor among the arguments so far that is no condition, or NULL.
const struct node *site_subject(const struct site *site);
// Leaves `shape` alone unless `list` is one.
bool shape_from_list(struct value list, struct shape *shape);
struct shape shape_from_node(const struct node *node);
void shape_insert(struct shape *shape, int at, const struct dim *extent);

// ---- guess_tensors.c ----------------------------------------------------------------------------

// A shape that broadcasts to `whole`: by NumPy's rules, or else with any axes left out.
struct shape guess_part(struct instance *instance, struct shape whole, bool as_in_numpy);
enum dtype guess_dtype(struct instance *instance);
struct node *guess_tensor(struct instance *instance, const char *name, struct tensor_type wanted);
struct tensor_type type_for_argument(struct instance *instance, const struct site *site,
                                     int parameter);
struct value guess_argument(struct instance *instance, const struct site *site, int parameter,
                            const char *name);

// ---- guess_attributes.c -------------------------------------------------------------------------

struct value guess_attribute(struct instance *instance, const struct site *site,
                             const struct parameter *parameter);
