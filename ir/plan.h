// The kernel plan: which values each kernel computes and which of them reach memory. Grouping
// writes it and the schedules read it.
//
// A kernel walks a space of axes. Its members are the values that it stores, and the reductions,
// contractions and scatters that it computes. Any other value that it needs is loaded if some
// earlier kernel stores it, and is otherwise computed where it is used.
#pragma once

#include "ir/node.h"

enum kernel_kind {
    KERNEL_ROWS,
    KERNEL_MATMUL,
    KERNEL_CHAIN,
    KERNEL_SCAN,
    KERNEL_SORT,
    KERNEL_WRITE, // one scatter_set, over the space of its updates
};

enum member_role {
    MEMBER_VALUE,    // elementwise work or a view
    MEMBER_PRODUCT,  // a contraction whose result spans the space
    MEMBER_ROW,      // a reduction over exactly the kernel's inner axes
    MEMBER_SUM,      // any other reduction, or a scatter, of a value that spans the space
    MEMBER_CONSUMER, // a contraction of a value that spans the space
    MEMBER_SIDE,     // a sum of a product's operand over the contracted axes
    MEMBER_LINE,     // a scan or a ranking, whose result spans the space
};

enum {
    NO_AXIS = -1
};

struct member {
    struct node *node;
    enum member_role role;
    bool stored;
    bool decides; // a decision depends on this product
    // The sum, consumer or side whose result this value is computed from, or else NULL. The axes
    // of such a value are given as axes of that result, and not of the space.
    const struct node *follows;
    // The space axis of each axis of the node. For a row, a sum, a consumer or a side, it is of
    // each axis of operand `operand`, and a side's are the labels of its product.
    int8_t axes[MAX_RANK];
    int operand;
    int fastest; // of a value: the axis along which its sources most likely lie, or NO_AXIS
};

struct kernel {
    enum kernel_kind kind;
    int position; // among the plan's kernels
    int rank;
    const struct dim *shape[MAX_RANK];
    axis_set inner;   // what rows are reduced over; a chain's keys
    axis_set queries; // a chain's rows: no operand on the side of the keys varies along them
    bool prepares;    // it depends on constants alone, so it need not run again
    bool exp_decides; // a decision depends on an exponential that a chain computes
    LIST(struct member) members; // operands first
};

// A value that is stored for an output, and its place there. Views that only arrange values cost
// nothing at an output: what is beneath them is written straight into its place.
struct destination {
    struct node *node;
    int output;
    const struct dim *offset, *strides[MAX_RANK];
};

typedef LIST(struct destination) destination_list;

destination_list output_destinations(struct context *context, const struct graph *graph);

// A check_index of the graph. The plan has two more outputs in its place, after the graph's own:
// s64 scalars that are the lowest and the highest index.
struct index_check {
    const char *op;
    const struct dim *low, *high;
};

// Why a kernel is not part of an earlier one that it loads from, or else of any earlier one.
struct boundary {
    const struct kernel *from, *to; // `from` is NULL if it loads only inputs
    const struct node *value;       // the first that it loads from there
    const char *reason;
};

struct plan {
    struct graph *graph;
    LIST(struct index_check) checks;
    destination_list destinations;
    LIST(struct kernel *) kernels;   // in the order in which they run
    const struct kernel **stored_by; // for each node id, or NULL
    LIST(struct boundary) boundaries;
    LIST(const char *) warnings; // of each `beside` that does not hold
    LIST(const char *) notes;    // why something was not fused
    bool has_windows;
};

// How many outputs are the graph's own.
static inline int plan_output_count(const struct plan *plan) {
    return plan->graph->outputs.count - (2 * plan->checks.count);
}

static inline bool is_anchor(const struct member *member) {
    return member->role != MEMBER_VALUE;
}

// What a value is computed from. That leaves out the second operand of `beside`.
static inline int source_count(const struct node *node) {
    return node->op == OP_BESIDE ? 1 : node->operand_count;
}

const char *plan_text(struct context *context, const struct plan *plan);

// Such as "matmul".
const char *kernel_name(const struct kernel *kernel);

struct footprint {
    node_list computed; // members or not, operands first
    node_list loaded;
};

struct footprint kernel_footprint(struct context *context, const struct plan *plan,
                                  const struct kernel *kernel);
