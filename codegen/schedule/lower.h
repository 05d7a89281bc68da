// Graph values as expressions at a position. Views become index arithmetic here, and this is the
// one place that knows where tensors are in memory.
#pragma once

#include "codegen/schedule.h"
#include "codegen/schedule/axes.h"
#include "codegen/schedule/maps.h"

// Where a tensor is. The offset and strides count elements.
struct layout {
    int storage;
    enum dtype dtype;         // 4-bit temporaries take a byte each, so that threads share none
    const struct dim *offset; // NULL for none
    const struct dim *strides[MAX_RANK];
};

typedef LIST(struct layout) layout_list;

// What the kernels of a plan share.
struct memory {
    const struct plan *plan;
    const struct target *target;
    struct schedule *schedule;
    const struct dim *threads;
    struct schedule_options options;
    layout_list *layouts;   // by node id: everywhere that it is stored
    struct table summaries; // the storages that hold masks by tile, for later chains to find
    axis_set *depths;       // by node id: what a product sums it over, if that has its last axis
    struct layout **leaves; // by node id: where an input or a constant is read from
};

// One step under construction.
struct lowering {
    struct memory *memory;
    struct builder *builder;
    const struct kernel *kernel;
    struct step step;
    int order[MAX_RANK];  // temporaries have the space's axes in the order of these keys
    struct table buffers; // by storage
    struct table anchors; // by node id
    struct table lowered; // by node and position
};

// For a value whose place is not chosen yet, when a schedule lowers only to look at the result.
extern const struct buffer placeholder_buffer;

// schedule.c

struct lowering *begin_step(struct memory *memory, const struct kernel *kernel, const char *name);
void end_step(struct lowering *lowering);
bool has_role(const struct kernel *kernel, enum member_role role);
const struct dim *bytes_of(struct context *context, const struct node *node);

// lower.c

// Makes `value` stand for a contraction or reduction of the kernel, at whatever position is asked.
void bind_anchor(struct lowering *lowering, const struct node *node, const struct expr *value);

// `node`, whose axis i runs along axes[i] of the point.
const struct expr *lower_at(struct lowering *lowering, const struct node *node, const int8_t *axes,
                            const struct point *point);
// Operand `side` of a contraction, at a point that has an index for each label.
const struct expr *lower_factor(struct lowering *lowering, const struct node *contract, int side,
                                const struct point *labels);
// The position in a reduction's result that a point of the space adds to.
struct point reduced_point(const struct member *member, const struct point *point);
// The same for a scatter. Gives the condition that it is inside the result, or NULL if it always
// is.
const struct expr *scatter_target(struct lowering *lowering, const struct member *member,
                                  const struct point *point, struct point *target);

// Whether `index` is in [0, extent), and `guard` holds if there is one.
const struct expr *bounded(struct builder *builder, const struct expr *guard,
                           const struct expr *index, const struct dim *extent);

// layout.c

int add_storage(struct memory *memory, struct storage storage);
// Makes a storage an argument of the step, if it is not one yet.
const struct buffer *storage_buffer(struct lowering *lowering, int storage);
const struct layout *leaf_layout(struct memory *memory, const struct node *leaf);
const struct expr *layout_index(struct lowering *lowering, const struct layout *layout,
                                const struct node *node, const struct expr *const *indices);

// Everywhere that a member is stored. One that is no output gets a temporary when it is first
// asked.
layout_list member_layouts(struct lowering *lowering, const struct member *member);

// The stores of a sum, a consumer or a side and of all that follows it, given its value at a point
// of its result.
store_list result_stores(struct lowering *lowering, const struct member *lead,
                         const struct point *point, const struct expr *value);
// The stored members that span the space, or with `rows` those that have one value for each row.
store_list space_stores(struct lowering *lowering, const struct point *point, bool rows);

// The buffer and index of a stored member's element, in the first place that it is stored in.
struct store member_place(struct lowering *lowering, const struct member *member,
                          const struct point *point);
