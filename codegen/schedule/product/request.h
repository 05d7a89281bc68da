// What the user forces on the products' plans: lines or parts between semicolons, each of
// `field=value` words. One that starts with `product N:`, or just `N:`, is for that kernel alone.
// A chain takes only those with its own number, and those that start with `chain:`. So does a rows
// kernel, with `rows:`.
#pragma once

#include "codegen/schedule/product/plan.h"
#include "ir/plan.h"

// Zeroed, it forces nothing.
struct plan_request {
    struct context *context;
    const struct kernel *kernel;
    const char *values[FIELD_COUNT]; // NULL where the choice is free
};

// Whether `text`, which may be NULL, is well formed and names only kernels that have plans.
bool check_plan_requests(const struct plan *plan, const char *text);
struct plan_request plan_request_for(struct context *context, const char *text,
                                     const struct kernel *kernel);
// What a kernel is called before its plan.
const char *plan_subject(const struct kernel *kernel);

// Each of these gives what is forced, or else `usual`. A value of the wrong form abandons the work.
int requested_word(const struct plan_request *request, enum plan_field field, int usual);
int64_t requested_number(const struct plan_request *request, enum plan_field field, int64_t usual);
// Positive numbers with `x` between them, in place of the usual ones. `auto` keeps one.
void requested_sizes(const struct plan_request *request, enum plan_field field, int64_t *sizes,
                     int count);
// The best one for those types, or for scaled groups, of which a target may have none.
const struct instruction *requested_instruction(const struct plan_request *request,
                                                const struct target *target, enum dtype left,
                                                enum dtype right, bool in_groups);
struct register_tile requested_tile(const struct plan_request *request, struct register_tile usual);

// Abandons the work if the field is forced and `is_possible` is false.
void require_possible(const struct plan_request *request, enum plan_field field, bool is_possible,
                      const char *reason);
