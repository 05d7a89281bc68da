// Whether a run's outputs share memory with themselves or with its other tensors.
//
// The answer is exact for any layout that slicing and permuting can give, so interleaved slices of
// one buffer pass. Strides too tangled to decide quickly are taken to overlap.
#pragma once

#include "jit/run/binding.h"

// The addresses from a tensor's first byte to just past its last.
struct address_range {
    uintptr_t low, high;
    int tensor;
};

// Says whether an output may be the very same tensor as an input that it does not declare to
// update.
struct in_place_policy {
    bool (*allows)(int output, int input, void *data);
    void *data;
};

// That each tensor has aligned data within the address space. False on an error.
bool check_addresses(struct context *context, const struct binding_site *site);
// The same, and overlap. `ranges` has room for one for each. False on an error.
bool check_memory(struct context *context, const struct binding_site *site,
                  struct address_range *ranges, struct in_place_policy policy);

// For tensors that are not empty and lie within the address space.
struct address_range view_range(const struct view *view);
bool view_overlaps_itself(const struct view *view);
bool views_overlap(const struct view *a, const struct view *b);
bool are_same_tensor(const struct view *a, const struct view *b);
