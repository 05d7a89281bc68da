#include "jit/host/barrier.h"

#include "jit/host/process.h"

enum {
    SLOW = 1,
    ARRIVAL = 2,
};

static const double spin_milliseconds = 0.05;

// Gives the word once it is `open`, or once some thread has turned to OpenMP.
static uint32_t spin(_Atomic uint32_t *word, uint32_t open, bool (*work)(void *state),
                     void *state) {
    double deadline = 0;
    for (;;) {
        uint32_t seen = atomic_load_explicit(word, memory_order_acquire);
        if (seen == open || (seen ^ open) & SLOW)
            return seen;
        if (work(state))
            continue;
        double now = process_milliseconds();
        if (deadline == 0)
            deadline = now + spin_milliseconds;
        else if (now > deadline && atomic_compare_exchange_strong(word, &seen, seen ^ SLOW))
            return seen ^ SLOW;
    }
}

void barrier_wait(struct barrier_waiter *waiter, bool (*work)(void *state), void *state) {
    if (waiter->self.count == 1)
        return;
    _Atomic uint32_t *word = &waiter->barrier->words[waiter->parity];
    uint32_t open = waiter->words[waiter->parity] + (uint32_t)(ARRIVAL * waiter->self.count);
    uint32_t seen = atomic_fetch_add_explicit(word, ARRIVAL, memory_order_acq_rel) + ARRIVAL;
    if (seen != open)
        seen = spin(word, open, work, state);
    uint32_t slow = (seen ^ open) & SLOW;
    if (slow)
        threads_barrier(waiter->barrier);
    waiter->words[waiter->parity] = open ^ slow;
    waiter->parity ^= 1;
}
