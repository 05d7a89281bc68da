// Threads: how many to use, and OpenMP regions that are safe in any process.
#pragma once

#include <stdbool.h>

enum {
    MAX_THREADS = 1024
};

// What OpenMP, the calling thread's affinity and the container's quota allow.
int threads_allowed(void);

// One thread's place in a region. OpenMP may give fewer threads than were asked for.
struct teammate {
    int index, count;
};

// Calls `work` on each of at most `count` threads, and returns when all have.
void threads_region(int count, void (*work)(struct teammate self, void *state), void *state);
// Waits for the rest of a team of several. A lone thread may be in the host's region, and not ours.
void threads_barrier(void *state);

// False on the thread that survived a fork(): libgomp would wait there for workers that are gone.
bool threads_openmp_is_safe(void);
// Calls `work` on this thread if OpenMP is safe here, and otherwise on one where it is, if one can
// be started.
void threads_call_safely(void (*work)(void *state), void *state);

// Calls `work` once for each index below `count`, on threads that last only as long as the call.
// For compiling, which should not disturb the host's pool.
void threads_share(int count, void (*work)(int index, void *state), void *state);
