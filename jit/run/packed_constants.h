// Constant inputs in the form that the preparing steps gave them, shared by a program's runs.
#pragma once

#include "jit/host/memory.h"
#include "jit/run/binding.h"
#include "jit/run/buffer_plan.h"

// Where the runs of a program and of all its variants last found an input. One that comes back to
// an address may have other values, though the code that packed it there never saw it leave.
struct whereabouts {
    _Atomic(const void *) address;
    _Atomic int64_t moves;
};

void whereabouts_note(struct whereabouts *whereabouts, const void *address);
// Makes the next run treat the input as one that has moved.
void whereabouts_forget(struct whereabouts *whereabouts);
// A digest of the inputs that are packed: how often they have moved, and a sample of their values.
// `own` leads from the executable's inputs to `inputs` and their whereabouts.
int64_t stamp_sources(const struct executable *executable, const int *own,
                      const struct view *inputs, const struct whereabouts *whereabouts);

// The recipe is all that the preparing steps were told: sizes, and the constant inputs' addresses
// and stamp.
struct packed_constants {
    atomic_int references;
    struct scratch memory;
    int64_t recipe[];
};

int64_t recipe_length(const struct executable *executable);
// `arguments` need hold only the inputs' addresses.
void recipe_write(const struct buffer_plan *plan, void *const *arguments, int64_t stamp,
                  int64_t *recipe);

// Leaves in `*own` whichever of it and `*shared` has that recipe, or else NULL.
void packed_find(struct packed_constants **own, struct packed_constants *const *shared,
                 const struct buffer_plan *plan, const int64_t *recipe);
// An empty one for the caller to fill. NULL on an error.
struct packed_constants *packed_create(struct context *context, const struct buffer_plan *plan,
                                       const int64_t *recipe);
// Puts a filled one in `*shared`, which the process lock guards.
void packed_share(struct packed_constants *packed, struct packed_constants **shared);
// Accepts NULL.
void packed_release(struct packed_constants *packed);
