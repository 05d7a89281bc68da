// The SSA tensor graph. Nodes are immutable and interned, so building one twice gives the same
// pointer, and a pass works by building new nodes and pointing the outputs at them.
#pragma once

#include "ir/attribute.h"
#include "ir/op.h"

enum {
    MAX_RANK = 16,
    MAX_NODES = 1 << 22
};

// Bit i stands for axis i.
typedef uint32_t axis_set;

static inline axis_set axis_bit(int axis) {
    return (axis_set)1 << axis;
}

static inline axis_set all_axes(int rank) {
    return axis_bit(rank) - 1;
}

static inline bool has_axis(axis_set axes, int axis) {
    return (axes & axis_bit(axis)) != 0;
}

struct node {
    enum op op;
    int id; // below the graph's node_count, and above the id of each operand
    enum dtype dtype;
    int rank;
    const struct dim *const *shape;
    int operand_count;
    struct node *const *operands;
    const struct attribute *attributes[OP_MAX_ATTRIBUTES];

    // For people only: neither takes part in the node's identity, and either may be NULL.
    const char *name;
    const char *place;
};

typedef LIST(struct node *) node_list;

// What the command fills an input with when it is given no values.
enum role {
    ROLE_DATA,
    ROLE_POSITIVE,    // a scale, divisor or variance
    ROLE_PROBABILITY, // a dropout rate
    ROLE_FILL,        // what closed scores are set to
    ROLE_STATISTIC,   // a softmax's log-sum-exp
    ROLE_INDEX,       // a small count, length or index
    ROLE_STEP,        // the scale of quantised values
    ROLE_COUNT,
};

struct port {
    const char *name;
    struct node *node;
    const struct dim *const *strides; // in elements; NULL for dense row-major
    bool constant;                    // an input whose values stay the same from run to run
    enum role role;
    const struct dim *limit; // NULL, or the extent of what an input is seen to index
    struct node *updates;    // NULL, or the input whose memory an output is meant to take
};

// The position of the input that an output updates, or -1.
static inline int updated_input(const struct port *output) {
    return output->updates ? (int)output->updates->attributes[0]->dim->constant : -1;
}

struct graph {
    struct context *context;
    const struct library *library; // the definitions that calls name
    LIST(const char *) symbols;
    LIST(struct port) inputs;
    LIST(struct port) outputs;
    // Dims that must not be negative once symbols are bound, such as the room after a slice.
    LIST(const struct dim *) requirements;
    int node_count;
    node_list all_nodes; // by id
    struct table nodes;
    struct table symbol_names, input_names, output_names, required;
};

struct graph *graph_create(struct context *context, const struct library *library);

// The live part of `source`, rebuilt in `context`. Symbol i becomes symbols[i], a dim of `context`,
// unless `symbols` is NULL. Only reads `source`. NULL on an error.
struct graph *graph_clone(struct context *context, const struct graph *source,
                          const struct dim *const *symbols);

// The symbol of that name, which is added if it is new.
const struct dim *graph_symbol(struct graph *graph, const char *name);
void graph_require(struct graph *graph, const struct dim *nonnegative);

// Whether a <= b is known to hold for every binding that meets the graph's requirements.
static inline bool graph_proves_at_most(const struct graph *graph, const struct dim *a,
                                        const struct dim *b) {
    return dim_proves_at_most(graph->context, graph->requirements.items, graph->requirements.count,
                              a, b);
}

// Both fail on a repeated name. `strides` may be NULL.
struct node *graph_add_input(struct graph *graph, const char *name, enum dtype dtype,
                             const struct dim *const *shape, int rank,
                             const struct dim *const *strides);
bool graph_add_output(struct graph *graph, const char *name, struct node *node,
                      const struct dim *const *strides);
// Declares that the last output updates `input`. Unless it has strides, it takes the input's.
bool graph_declare_update(struct graph *graph, struct node *input);

// The one constructor of nodes: checks, infers the type, makes attributes canonical (axes count
// from 0, a contraction's labels are renamed) and interns. It simplifies nothing. Gives NULL on an
// error, and for a NULL operand, so that a caller need only check the last result.
struct node *graph_node(struct graph *graph, enum op op, struct node *const *operands,
                        int operand_count, const struct attribute *const *attributes);

// Whether `node` is one of this graph's. Only reads.
bool graph_has_node(const struct graph *graph, const struct node *node);

// `node` with other operands.
struct node *graph_rebuild(struct graph *graph, const struct node *node,
                           struct node *const *operands);

// Everything that `roots` depend on, operands first. The order follows from the structure alone.
node_list nodes_below(struct context *context, const struct graph *graph, struct node *const *roots,
                      int root_count);
// The same for the outputs.
node_list graph_order(struct context *context, const struct graph *graph);

// For each id, the nodes of `order` that use it, once for each use.
node_list *graph_users(struct context *context, const struct graph *graph, node_list order);

// Visits live nodes, operands first, and puts what `visit` returns in each one's place. `rebuilt`
// is `original` on its operands' replacements. False on an error.
typedef struct node *(*graph_visitor)(struct graph *graph, const struct node *original,
                                      struct node *rebuilt, void *data);
bool graph_transform(struct graph *graph, graph_visitor visit, void *data);

// A port's strides, declared or dense.
const struct dim *const *port_strides(struct context *context, const struct port *port);
const struct dim *const *dense_strides(struct context *context, const struct dim *const *shape,
                                       int rank);
