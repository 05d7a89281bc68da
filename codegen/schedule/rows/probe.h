// Choosing the axes that a rows kernel's vectors run along, from its accesses to memory.
#pragma once

#include "codegen/schedule/lower.h"

// The kernel's stores, lowered with one variable for each axis of its space.
struct probe {
    struct builder *builder;
    const struct kernel *kernel;
    struct point point;
    store_list stores;
    axis_set kept; // the axes that keep the totals' elements apart
    bool has_windows;
};

struct probe run_probe(struct lowering *lowering);

// The axis among `allowed` that needs the fewest gathers and scatters, or NO_AXIS. Loads and stores
// count with the given weights.
int best_axis(const struct probe *probe, axis_set allowed, int load_weight, int store_weight);

// `first`, and outside it every axis of `allowed` that continues it in all accesses.
struct axes merged_axes(const struct probe *probe, int first, axis_set allowed);

// The axes that `index` tells apart: those that it is a row-major position in, if it is one.
axis_set distinguished_axes(const struct probe *probe, const struct expr *index);
