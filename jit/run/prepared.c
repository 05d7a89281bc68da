#include "jit/run/prepared.h"

#include "jit/host/memory.h"
#include "jit/host/process.h"

#include <string.h>

enum {
    GRADUAL_BATCHES = 16
};

// The pieces that one run computed, side by side so that small ones share huge pages.
struct prepared_block {
    struct prepared_block *next;
    int64_t references;
    struct pages memory;
    int64_t count;
    struct stored_piece {
        struct digest digest;
        char *address;
    } pieces[];
};

static void free_blocks(struct prepared_block *first) {
    while (first) {
        struct prepared_block *block = first;
        first = block->next;
        pages_free(block->memory);
        heap_free(block);
    }
}

void prepared_store_destroy(struct prepared_store *store) {
    free_blocks(store->blocks);
}

// ---- Recipes ------------------------------------------------------------------------------------

struct prepared prepared_create(struct context *context, const struct buffer_plan *plan) {
    const struct executable *executable = plan->executable;
    int64_t length = 1 + plan->pieces.count;
    for (int64_t s = 0; s < executable->steps.count; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        if (step->prepares)
            length += step->arguments.count + step->scalars.count + step->task_counts.count +
                      step->rounds.count;
    }
    return (struct prepared){NEW(context, struct held_piece, plan->pieces.count), false, length,
                             NEW(context, int64_t, length), NEW(context, int64_t, length)};
}

static int64_t *add_numbers(int64_t *recipe, const int64_t *numbers, struct section section) {
    return mempcpy(recipe, numbers + section.first, (size_t)section.count * sizeof *recipe);
}

static void write_recipe(const struct buffer_plan *plan, uint64_t stamp, int64_t *recipe) {
    const struct executable *executable = plan->executable;
    *recipe++ = (int64_t)stamp;
    recipe = add_numbers(recipe, plan->pieces.bytes, (struct section){0, plan->pieces.count});
    for (int64_t s = 0; s < executable->steps.count; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        if (!step->prepares)
            continue;
        for (int64_t i = 0; i < step->arguments.count; i++) {
            int64_t storage = step_storage(executable, step, i);
            bool is_kept = executable->storages.items[storage].kind == STORAGE_PREPARED;
            *recipe++ = is_kept ? plan->offsets[storage] : 0;
        }
        recipe = add_numbers(recipe, plan->numbers, step->scalars);
        recipe = add_numbers(recipe, plan->numbers, step->task_counts);
        recipe = add_numbers(recipe, plan->numbers, step->rounds);
    }
}

static size_t recipe_size(const struct prepared *prepared) {
    return (size_t)prepared->recipe_length * sizeof *prepared->recipe;
}

bool prepared_is_current(struct prepared *prepared, const struct buffer_plan *plan,
                         uint64_t stamp) {
    write_recipe(plan, stamp, prepared->wanted_recipe);
    return prepared->is_whole &&
           memcmp(prepared->recipe, prepared->wanted_recipe, recipe_size(prepared)) == 0;
}

// ---- Renewing -----------------------------------------------------------------------------------

// Nothing is taken from the arena once this is made, so a refresh is never abandoned halfway.
struct refresh {
    const struct preparation *preparation;
    struct prepared_store *store;
    int64_t count;
    struct held_piece *pieces;
    struct table by_digest;     // the first of `pieces` that has it
    struct held_piece **firsts; // the same, for each piece
    bool *is_due;               // by step
    int *batches;               // by piece: the batch that computes it, from 1; or 0
};

static struct refresh renewal_create(struct context *context, struct prepared *prepared,
                                     struct prepared_store *store,
                                     const struct preparation *preparation) {
    struct refresh refresh = {preparation, store, preparation->plan->pieces.count,
                              prepared->pieces};
    refresh.firsts = NEW(context, struct held_piece *, refresh.count);
    refresh.is_due = NEW(context, bool, preparation->plan->executable->steps.count);
    refresh.batches = NEW(context, int, refresh.count);
    for (int64_t i = 0; i < refresh.count; i++) {
        void **first = table_slot(context, &refresh.by_digest, &preparation->digests[i],
                                  sizeof(struct digest));
        *first = *first ? *first : &prepared->pieces[i];
        refresh.firsts[i] = *first;
    }
    return refresh;
}

static struct prepared_block *unlink_unused(struct prepared_store *store) {
    struct prepared_block *unused = NULL;
    for (struct prepared_block **link = &store->blocks; *link;) {
        struct prepared_block *block = *link;
        if (block->references > 0) {
            link = &block->next;
            continue;
        }
        *link = block->next;
        block->next = unused;
        unused = block;
    }
    return unused;
}

static void find_in_block(const struct refresh *refresh, struct prepared_block *block) {
    for (int64_t i = 0; i < block->count; i++) {
        struct held_piece *piece =
            table_find(&refresh->by_digest, &block->pieces[i].digest, sizeof(struct digest));
        if (piece && !piece->block)
            *piece = (struct held_piece){block, block->pieces[i].address};
    }
}

// Exchanges what is held for the oldest copy of each wanted piece that the store has, with `filled`
// added to it. Frees what nobody then holds.
static void take_pieces(const struct refresh *refresh, struct prepared_block *filled) {
    struct held_piece *pieces = refresh->pieces;
    process_lock();
    for (int64_t i = 0; i < refresh->count; i++) {
        if (pieces[i].block)
            pieces[i].block->references--;
        pieces[i] = (struct held_piece){0};
    }
    struct prepared_block **link = &refresh->store->blocks;
    while (*link)
        link = &(*link)->next;
    *link = filled;
    for (struct prepared_block *block = refresh->store->blocks; block; block = block->next)
        find_in_block(refresh, block);
    for (int64_t i = 0; i < refresh->count; i++) {
        pieces[i] = *refresh->firsts[i];
        if (pieces[i].block)
            pieces[i].block->references++;
    }
    struct prepared_block *unused = unlink_unused(refresh->store);
    process_unlock();
    free_blocks(unused);
}

static bool is_missing(const struct refresh *refresh, int64_t piece) {
    return !refresh->pieces[piece].block && refresh->firsts[piece] == &refresh->pieces[piece];
}

static size_t missing_bytes(const struct refresh *refresh, int64_t *count) {
    size_t bytes = 0;
    for (int64_t i = 0; i < refresh->count; i++) {
        *count += is_missing(refresh, i);
        bytes += is_missing(refresh, i) ? (size_t)refresh->preparation->plan->pieces.bytes[i] : 0;
    }
    return bytes;
}

// The largest missing piece that is in no batch yet, or NO_PIECE.
static int64_t largest_waiting(const struct refresh *refresh) {
    const int64_t *bytes = refresh->preparation->plan->pieces.bytes;
    int64_t largest = NO_PIECE;
    for (int64_t i = 0; i < refresh->count; i++)
        if (is_missing(refresh, i) && !refresh->batches[i] &&
            (largest == NO_PIECE || bytes[i] > bytes[largest]))
            largest = i;
    return largest;
}

// A batch and its sources are in memory together. So the largest pieces go first, while little else
// is. False if none is left.
static bool choose_batch(const struct refresh *refresh, int batch, size_t total_bytes) {
    const int64_t *bytes = refresh->preparation->plan->pieces.bytes;
    if (!refresh->preparation->is_gradual) {
        for (int64_t i = 0; i < refresh->count; i++)
            refresh->batches[i] = is_missing(refresh, i);
        return batch == 1;
    }
    int64_t piece = largest_waiting(refresh);
    bool is_any = piece != NO_PIECE;
    for (size_t taken = 0; piece != NO_PIECE && taken <= total_bytes / GRADUAL_BATCHES;) {
        refresh->batches[piece] = batch;
        taken += (size_t)bytes[piece];
        piece = largest_waiting(refresh);
    }
    return is_any;
}

static void fill_block(const struct refresh *refresh, struct prepared_block *block, char *scratch) {
    const struct preparation *preparation = refresh->preparation;
    const struct buffer_plan *plan = preparation->plan;
    char *address = block->memory.bytes;
    for (int64_t i = 0; i < refresh->count; i++) {
        if (!is_missing(refresh, i))
            continue;
        block->pieces[block->count++] = (struct stored_piece){preparation->digests[i], address};
        refresh->pieces[i].address = address;
        address += plan->pieces.bytes[i];
    }
    for (int batch = 1; choose_batch(refresh, batch, block->memory.size); batch++) {
        for (int64_t s = 0; s < plan->executable->steps.count; s++) {
            const struct executable_step *step = &plan->executable->steps.items[s];
            refresh->is_due[s] =
                step->prepares && refresh->batches[piece_of_step(&plan->pieces, step)] == batch;
        }
        preparation->run_steps(refresh->is_due, scratch, preparation->data);
    }
}

// Gives the bytes that could not be had, or 0.
static size_t compute_missing(const struct refresh *refresh) {
    int64_t count = 0;
    size_t bytes = missing_bytes(refresh, &count) + HEAP_ALIGNMENT;
    if (count == 0)
        return 0;
    size_t scratch_bytes = (size_t)refresh->preparation->plan->preparing.bytes;
    struct prepared_block *block =
        heap_allocate(sizeof *block + ((size_t)count * sizeof *block->pieces));
    if (block)
        *block = (struct prepared_block){.memory = pages_allocate(bytes)};
    struct pages scratch =
        block && block->memory.bytes ? pages_allocate(scratch_bytes) : (struct pages){0};
    if (!scratch.bytes) {
        free_blocks(block);
        return bytes + scratch_bytes;
    }
    fill_block(refresh, block, scratch.bytes);
    pages_free(scratch);
    take_pieces(refresh, block);
    return 0;
}

// Runs that start together would otherwise each make a copy. In a forked child, a preparer of the
// parent's is no longer there to wait for.
static void await_turn(struct prepared_store *store, bool takes_it) {
    process_lock();
    while (store->preparer == process_generation() + 1)
        process_wait();
    store->preparer = takes_it ? process_generation() + 1 : 0;
    process_unlock();
}

static void end_turn(struct prepared_store *store) {
    process_lock();
    store->preparer = 0;
    process_wake();
    process_unlock();
}

bool prepared_renew(struct context *context, struct prepared *prepared,
                    struct prepared_store *store, const struct preparation *preparation) {
    struct refresh refresh = renewal_create(context, prepared, store, preparation);
    await_turn(store, preparation->can_be_awaited);
    take_pieces(&refresh, NULL);
    size_t lacking = compute_missing(&refresh);
    if (preparation->can_be_awaited)
        end_turn(store);
    memcpy(prepared->recipe, prepared->wanted_recipe, recipe_size(prepared));
    prepared->is_whole = lacking == 0;
    return prepared->is_whole ||
           fail(context, FAILURE_MEMORY,
                "out of memory: cannot allocate %zu bytes to prepare the constants", lacking);
}
