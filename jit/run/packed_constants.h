// Constant inputs in the form that the preparing steps gave them, shared by a program's runs.
#pragma once

#include "jit/host/memory.h"
#include "jit/run/buffer_plan.h"

// The recipe is all that the preparing steps were told: sizes and the constant inputs' addresses.
struct packing {
    atomic_int references;
    struct scratch memory;
    int64_t recipe[];
};

int64_t packing_recipe_length(const struct executable *executable);
// `arguments` need hold only the inputs' addresses.
void packing_write_recipe(const struct layout *layout, void *const *arguments, int64_t *recipe);

// Makes `*own` a packing with that recipe, if it or `*shared` is one, and otherwise NULL.
void packing_find(struct packing **own, struct packing *const *shared, const struct layout *layout,
                  const int64_t *recipe);
// An empty one for the caller to fill. NULL on an error.
struct packing *packing_create(struct context *context, const struct layout *layout,
                               const int64_t *recipe);
// Puts a filled one in `*shared`, which the process lock guards.
void packing_share(struct packing *packing, struct packing **shared);
// Accepts NULL.
void packing_release(struct packing *packing);
