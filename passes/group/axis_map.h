// Following a kernel's axes through the values that it computes.
#pragma once

#include "ir/plan.h"

// For each axis of a value, the axis of a kernel's space that it runs along, or NO_AXIS.
struct axis_map {
    int8_t axes[MAX_RANK];
};

struct axis_map identity_map(int rank);
axis_set mapped_axes(struct axis_map map, axis_set of);
// A view that keeps each element's neighbours apart: a permute, a broadcast or `beside`.
bool keeps_axes(const struct node *node);
// The map of an elementwise node or such a view from its operand's, and the other way round.
struct axis_map map_forward(const struct node *node, struct axis_map operand);
struct axis_map map_backward(const struct node *node, struct axis_map result);
struct axis_map map_reduced(const struct node *reduce, struct axis_map operand);
// Adds what `other` knows to `map`. False if they disagree.
bool merge_maps(struct axis_map *map, struct axis_map other, int rank);
