// Maps whose variables each stand for several axes, as a convolution's rows, columns and depth do.
//
// Such a variable is a number whose digits are the axes. Addresses are not linear in it, but they
// are in each digit. So a map keeps one digit, or a few that lie together in memory, and loops go
// over the others.
#pragma once

#include "codegen/schedule/builder.h"

// A map over both spans, with vectors along whichever digit suits memory.
void add_map_by_runs(struct builder *builder, struct span first, struct span second,
                     store_list stores);

// The same with vectors along a digit of `columns`, which the loads alone choose.
void add_runs_along(struct builder *builder, struct span rows, struct span columns,
                    store_list stores);

// Whether padding masks the columns. A map of one vector then finds its mask once for all its rows.
bool masks_columns(struct builder *builder, store_list stores, struct span columns);

// What loading an element of `value` costs, in vector multiply-adds, with vectors along `span`.
double cost_by_runs(struct builder *builder, const struct expr *value, struct span span);
