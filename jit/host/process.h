// What the engine shares with the whole process, and how that survives fork() and exit().
#pragma once

#include "ir/context.h"

// One lock guards every cache's and program's bookkeeping. It is held only briefly, never around a
// call to the host, and fork() takes it, so a child finds all that it guards whole.
void process_lock(void);
void process_unlock(void);
// With the lock held: sleeps until some thread calls process_wake().
void process_wait(void);
void process_wake(void);

// Grows in each forked child, where work that another thread had begun will never end. It is 0
// only in a process that has not been forked since its exec().
unsigned process_generation(void);

// Runs `work`, which uses LLVM or oneDNN, under a guard. A fork() waits for it to end, since the
// child would inherit the library's locks held, and so does the main thread's exit(). Calls do not
// nest, and `work` may not call the host. False on an error.
bool process_use_library(struct context *context, void (*work)(void *data), void *data);

// Reads a small file of /proc or /sys into `text`, allocating nothing. False if it cannot.
bool process_read_file(const char *path, char *text, size_t capacity);

// From a steady clock.
double process_milliseconds(void);
// Adds the time since `*start` to `*total`, and starts again.
void lap(double *start, double *total);
