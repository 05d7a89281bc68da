// A barrier for kernels that take microseconds. OpenMP's makes a system call each time, and gives a
// waiting thread nothing to do. A long wait is still OpenMP's, so its policy holds.
#pragma once

#include "jit/host/threads.h"

#include <stdatomic.h>
#include <stdint.h>

// Starts as zeros. The words take turns, so that one is not written while a thread still reads it.
struct barrier {
    // Twice the arrivals so far. The low bit flips when a thread has stopped spinning.
    _Alignas(64) _Atomic uint32_t words[2];
};

// One thread's view. The rest starts as zeros.
struct barrier_waiter {
    struct barrier *barrier;
    struct teammate self;
    uint32_t words[2]; // as they were when each last opened
    int parity;
};

// Waits for the rest of the team, and meanwhile calls `work` until it gives false.
void barrier_wait(struct barrier_waiter *waiter, bool (*work)(void *state), void *state);
