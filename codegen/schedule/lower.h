// Graph values as expressions at a position. Views become index arithmetic here, and this is the
// one place that knows where tensors are in memory.
#pragma once

#include "codegen/schedule.h"
#include "codegen/schedule/maps.h"

enum {
    MAX_LABELS = 2 * MAX_RANK
};

// A position: an index for each axis of a space, or for each label of a contraction.
struct point {
    const struct expr *at[MAX_LABELS];
};

// Some axes of a space, walked as one in row-major order.
struct axes {
    int count;
    int numbers[MAX_LABELS];
    const struct dim *shape[MAX_LABELS];
    const struct dim *extent;
};

struct axes axes_of(const struct builder *builder, const struct dim *const *shape, axis_set set);
void spread_axes(struct builder *builder, const struct axes *axes, const struct expr *flat,
                 struct point *point);
const struct expr *flatten_axes(struct builder *builder, const struct axes *axes,
                                const struct point *point);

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
    bool pack_constants;
    layout_list *layouts;   // by node id: everywhere that it is stored
    struct layout **leaves; // by node id: where an input or a constant is read from
};

struct lowering {
    struct memory *memory;
    struct builder *builder;
    const struct kernel *kernel;
    struct step step;
    int order[MAX_RANK]; // temporaries have the space's axes in the order of these keys
    struct table buffers, anchors, lowered;
};

int add_storage(struct memory *memory, struct storage storage);
struct lowering *begin_step(struct memory *memory, const struct kernel *kernel, const char *name);
void end_step(struct lowering *lowering);
const struct buffer *storage_buffer(struct lowering *lowering, int storage);

// Makes `value` stand for a contraction or reduction of the kernel, at whatever position is asked.
void bind_anchor(struct lowering *lowering, const struct node *node, const struct expr *value);

const struct expr *lower(struct lowering *lowering, const struct node *node,
                         const struct expr *const *indices);
// `node`, whose axis i runs along axes[i] of the point.
const struct expr *lower_at(struct lowering *lowering, const struct node *node, const int8_t *axes,
                            const struct point *point);
// Operand `side` of a contraction, at a point that has an index for each label.
const struct expr *lower_factor(struct lowering *lowering, const struct node *contract, int side,
                                const struct point *labels);
// The position in a reduction's result that a point of the space adds to.
struct point reduced_point(const struct member *member, const struct point *point);

// Where a stored member goes. The point is in the space, but for a sum, a consumer, a side and what
// follows one, it is in that result.
void add_member_stores(struct lowering *lowering, const struct member *member,
                       const struct point *point, store_list *stores);
// The same for `lead` and all that follows it, given its value.
store_list result_stores(struct lowering *lowering, const struct member *lead,
                         const struct point *point, const struct expr *value);
// The stored members that span the space, or with `rows` those that have one value for each row.
store_list space_stores(struct lowering *lowering, const struct point *point, bool rows);

// The index of a stored member's element in the first place that it is stored in.
struct store member_place(struct lowering *lowering, const struct member *member,
                          const struct point *point);

// Whether `index` is in [0, extent), and `guard` holds if there is one.
const struct expr *bounded(struct builder *builder, const struct expr *guard,
                           const struct expr *index, const struct dim *extent);

const struct layout *leaf_layout(struct memory *memory, const struct node *leaf);
const struct expr *layout_index(struct lowering *lowering, const struct layout *layout,
                                const struct node *node, const struct expr *const *indices);
