// The first half of split_axes: finding the class of every axis of every value.
//
// Uses of one leaf, mask or broadcast scalar may have nothing to do with each other, and must not
// split each other's axes. So a value that costs nothing to repeat has an instance for each use,
// with classes of its own, while any other value has one instance.
#pragma once

#include "passes/normalize/factors.h"

struct instance {
    struct node *node;
    struct instance **operands;
    struct axis_class **axes;
    struct node *built; // the same elements in the same order, in any shape
};

struct instances {
    LIST(struct instance *) all; // operands first
    struct instance **outputs;
};

struct instances classify_axes(struct context *context, const struct graph *graph);

// The axis that a slice, repeat, concat, scan or ranking works along, or -1 if it gives its operand
// unchanged.
int indexed_axis(const struct node *node);
