#include "jit/run/lookahead.h"

enum {
    LINE_BYTES = 64,
    BURST_LINES = 16,       // about as many as a core has under way at once
    MOST_BYTES = 192 << 10, // which leaves most of any L2 cache to the work in between
    WAITING_FLOPS = 32,     // for each byte, below which memory sets a step's time
    INTO_L2 = 2,
};

// The largest prepared argument of a step that waits for memory, or -1.
static int64_t find_weights(const struct buffer_plan *plan, const struct executable_step *step,
                            int64_t *bytes) {
    const struct executable *executable = plan->executable;
    int64_t found = -1;
    *bytes = plan->values[step->flops] / WAITING_FLOPS;
    for (int64_t i = 0; !step->prepares && i < step->arguments.count; i++) {
        const struct executable_storage *storage =
            &executable->storages.items[step_storage(executable, step, i)];
        if (storage->kind == STORAGE_PREPARED && plan->values[storage->source] > *bytes &&
            plan->values[storage->source] > plan->values[step->bytes] / 2) {
            *bytes = plan->values[storage->source];
            found = step->arguments.first + i;
        }
    }
    return found;
}

void lookahead_aim(struct lookahead *lookahead, const struct buffer_plan *plan,
                   void *const *arguments, int64_t step, struct teammate self) {
    if (lookahead->step >= step)
        return;
    for (*lookahead = (struct lookahead){step}; lookahead->step < plan->executable->steps.count;
         lookahead->step++) {
        int64_t bytes = 0;
        int64_t weights =
            find_weights(plan, &plan->executable->steps.items[lookahead->step], &bytes);
        if (weights < 0)
            continue;
        // A thread's own tasks are a run of panels, in the order in which they lie.
        int64_t share = bytes / self.count;
        lookahead->next = (const char *)arguments[weights] + self.index * share;
        lookahead->end = lookahead->next + (share < MOST_BYTES ? share : MOST_BYTES);
        return;
    }
}

bool lookahead_fetch(struct lookahead *lookahead) {
    int lines = 0;
    for (; lines < BURST_LINES && lookahead->end - lookahead->next >= LINE_BYTES; lines++) {
        __builtin_prefetch(lookahead->next, 0, INTO_L2);
        lookahead->next += LINE_BYTES;
    }
    return lines > 0;
}
