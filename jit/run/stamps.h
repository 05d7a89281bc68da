// Telling when constant inputs have changed, without reading them.
#pragma once

#include "jit/run/binding.h"

#include <stdatomic.h>

// Where the runs of a program and of all its variants last found an input. One that comes back to
// an address may have other values, though the code that packed it there never saw it leave.
struct whereabouts {
    _Atomic(const void *) address;
    _Atomic int64_t moves;
};

void whereabouts_note(struct whereabouts *whereabouts, const void *address);
// Makes the next run treat the input as one that has moved.
void whereabouts_forget(struct whereabouts *whereabouts);

// Adds to a digest where an input is, how often it has moved, and a sample of its values.
uint64_t stamp_input(uint64_t stamp, const struct view *input,
                     const struct whereabouts *whereabouts);
