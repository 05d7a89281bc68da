// What preparing steps have computed. All runs of a program and of its variants share one copy of
// each piece, which lasts while some frame holds it.
#pragma once

#include "jit/run/buffer_plan.h"

// A zeroed one is empty. The process lock guards it.
struct prepared_store {
    struct prepared_block *blocks;
    unsigned preparer; // while a run fills a block: 1 more than the process's generation
};

void prepared_store_destroy(struct prepared_store *store);

struct held_piece {
    struct prepared_block *block;
    char *address;
};

// What one frame holds. A recipe is all that the preparing steps are told.
struct prepared {
    struct held_piece *pieces;
    bool is_whole;
    int64_t recipe_length, *recipe, *wanted_recipe;
};

struct prepared prepared_create(struct context *context, const struct buffer_plan *plan);

// Whether it serves this plan, and inputs with this stamp. Takes no lock, and allocates nothing.
bool prepared_is_current(struct prepared *prepared, const struct buffer_plan *plan, uint64_t stamp);

struct preparation {
    const struct buffer_plan *plan;
    const struct digest *digests; // of each piece
    // Whether other runs may wait for this one. The threads of a host's pool may not, since the
    // work could need them.
    bool can_be_awaited;
    // Whether `run_steps` frees what it has read, and so is best given a few pieces at a time.
    bool is_gradual;
    // Runs the steps that are due, and cannot fail.
    void (*run_steps)(const bool *is_due, char *scratch, void *data);
    void *data;
};

// Follows a prepared_is_current() that gave false. Takes the pieces that the store has, and
// computes the others. False on an error.
bool prepared_renew(struct context *context, struct prepared *prepared,
                    struct prepared_store *store, const struct preparation *preparation);
