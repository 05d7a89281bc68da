// Loads and stores of one element for each lane. They move bits: see memory_type().
#pragma once

#include "codegen/llvm/convert.h"

// Lane i is at element `first + stride * i`, or with `offsets` at `first + offsets[i]`. With
// neither a stride nor offsets, the place is a single element.
struct place {
    ssa buffer;
    enum dtype dtype;
    ssa first;
    bool first_is_even;
    int64_t stride;
    ssa offsets;
    ssa mask; // NULL, or a vector: the other lanes are not accessed, and load 0
};

// Whether masking a contiguous access to this type costs next to nothing.
bool masks_are_cheap(const struct code *code, enum dtype dtype);

ssa element_address(struct code *code, LLVMTypeRef type, ssa buffer, ssa index);

// Brings the line `ahead` elements beyond lane 0 into the second cache.
void place_prefetch(struct code *code, struct place place, ssa ahead);
// Brings in a line of the next group of pages. A walk through one group gets all of the next, by
// turns from each of its pages.
void place_prefetch_pages(struct code *code, struct place place);
ssa place_load(struct code *code, struct place place);
void place_store(struct code *code, struct place place, ssa bits);
