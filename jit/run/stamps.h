// Telling when constant inputs have changed, without reading them.
#pragma once

#include "jit/run/binding.h"

#include <stdatomic.h>

// Where the runs of a program and of all its variants last found an input. One that comes back to
// an address may have other values, though the code that packed it there never saw it leave.
struct last_address {
    _Atomic(const void *) address;
    _Atomic int64_t moves;
};

void note_address(struct last_address *last, const void *address);
// Makes the next run treat the input as one that has moved.
void forget_address(struct last_address *last);

// Adds to a digest where an input is, how often it has moved, and, unless it is fixed, a sample of
// its values.
uint64_t stamp_input(uint64_t stamp, const struct view *input, const struct last_address *last,
                     bool is_fixed);
