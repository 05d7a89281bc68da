#include "jit/run/pieces.h"

#include "jit/run/buffer_plan.h"

static bool is_buffer(const struct executable_storage *storage) {
    return storage->kind == STORAGE_TEMPORARY || storage->kind == STORAGE_PREPARED;
}

static int64_t find_root(int64_t *parents, int64_t storage) {
    while (parents[storage] != storage)
        storage = parents[storage] = parents[parents[storage]];
    return storage;
}

// Joins the buffers of each preparing step, and marks all that those steps name.
static int64_t *join_buffers(struct context *context, const struct executable *executable,
                             bool *is_named) {
    int64_t *parents = NEW(context, int64_t, executable->storages.count);
    for (int64_t i = 0; i < executable->storages.count; i++)
        parents[i] = i;
    for (int64_t s = 0; s < executable->steps.count; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        for (int64_t i = 0; step->prepares && i <= step->arguments.count; i++) {
            int64_t storage = step_storage(executable, step, i);
            is_named[storage] = true;
            if (is_buffer(&executable->storages.items[storage])) {
                int64_t root = find_root(parents, step->shared);
                parents[find_root(parents, storage)] = root;
            }
        }
    }
    return parents;
}

struct pieces pieces_create(struct context *context, const struct executable *executable) {
    int64_t count = executable->storages.count;
    struct pieces pieces = {.of_storage = NEW(context, int64_t, count)};
    bool *is_named = NEW(context, bool, count);
    int64_t *parents = join_buffers(context, executable, is_named);
    for (int64_t i = 0; i < count; i++) {
        const struct executable_storage *storage = &executable->storages.items[i];
        bool is_in_piece = storage->kind == STORAGE_PREPARED || (is_named[i] && is_buffer(storage));
        pieces.of_storage[i] = is_in_piece && parents[i] == i ? pieces.count++ : NO_PIECE;
        if (is_named[i] && storage->kind == STORAGE_INPUT && storage->steady)
            PUSH(context, pieces.sources, storage->source);
    }
    for (int64_t i = 0; i < count; i++)
        pieces.of_storage[i] = pieces.of_storage[find_root(parents, i)];
    pieces.bytes = NEW(context, int64_t, pieces.count);
    return pieces;
}

// ---- Digests ------------------------------------------------------------------------------------

struct hasher {
    const struct buffer_plan *plan;
    const int *own;
    struct digest *kernels; // of each one's key, once it is needed
    struct digest *buffers; // by storage: the piece's digest when it first named it
};

static struct digest digest_of_words(const void *words, size_t size) {
    return digest_of((struct bytes){words, size});
}

static void absorb(struct digest *digest, struct digest more) {
    const struct digest both[] = {*digest, more};
    *digest = digest_of_words(both, sizeof both);
}

static void absorb_pair(struct digest *digest, int64_t first, int64_t second) {
    absorb(digest, (struct digest){(uint64_t)first, (uint64_t)second});
}

static void absorb_numbers(struct digest *digest, const struct buffer_plan *plan,
                           struct section numbers) {
    absorb(digest,
           digest_of_words(plan->numbers + numbers.first, (size_t)numbers.count * sizeof(int64_t)));
}

static void absorb_storage(struct digest *digest, const struct hasher *hasher, int64_t index) {
    const struct buffer_plan *plan = hasher->plan;
    const struct executable_storage *storage = &plan->executable->storages.items[index];
    if (storage->kind == STORAGE_CONSTANT) {
        absorb(digest, digest_of(executable_bytes(plan->executable, storage->data)));
    } else if (is_buffer(storage)) {
        struct digest *name = &hasher->buffers[index];
        *name = name->low || name->high ? *name : *digest;
        absorb(digest, *name);
        absorb_pair(digest, storage->kind == STORAGE_PREPARED ? plan->offsets[index] : -1,
                    plan->values[storage->source]);
    } else {
        absorb_pair(digest, storage->kind,
                    storage->kind == STORAGE_INPUT ? hasher->own[storage->source] : 0);
    }
}

static void absorb_step(struct digest *digest, const struct hasher *hasher,
                        const struct executable_step *step) {
    const struct executable *executable = hasher->plan->executable;
    struct digest *kernel = &hasher->kernels[step->kernel];
    if (!kernel->low && !kernel->high)
        *kernel =
            digest_of(executable_bytes(executable, executable->kernels.items[step->kernel].key));
    absorb(digest, *kernel);
    absorb_pair(digest, step->flushes_denormals, step->arguments.count);
    absorb_numbers(digest, hasher->plan, step->scalars);
    absorb_numbers(digest, hasher->plan, step->task_counts);
    absorb_numbers(digest, hasher->plan, step->rounds);
    for (int64_t i = 0; i < step->arguments.count; i++)
        absorb_storage(digest, hasher, step_storage(executable, step, i));
}

struct digest *piece_digests(struct context *context, const struct buffer_plan *plan,
                             uint64_t stamp, const int *own) {
    const struct executable *executable = plan->executable;
    struct hasher hasher = {plan, own, NEW(context, struct digest, executable->kernels.count),
                            NEW(context, struct digest, executable->storages.count)};
    struct digest *digests = NEW(context, struct digest, plan->pieces.count);
    for (int64_t i = 0; i < plan->pieces.count; i++)
        digests[i] = (struct digest){stamp, (uint64_t)plan->pieces.bytes[i]};
    for (int64_t s = 0; s < executable->steps.count; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        if (step->prepares)
            absorb_step(&digests[piece_of_step(&plan->pieces, step)], &hasher, step);
    }
    return digests;
}
