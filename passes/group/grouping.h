// The state that the steps of grouping share. They are, in order:
//   index_checks.c  turns checks of indices into outputs
//   requests.c  reads what `barrier` and `beside` ask for
//   regions/    finds the values that have the shape of attention scores
//   constants.c  chooses which values of constants are computed once and kept
//   updates.c   prepares for outputs that update inputs, and for scatter_set
//   windows.c   finds what is stored beneath windows
//   chains.c    cuts each region into kernels
//   place.c     gives every other value a kernel, or leaves it free to be computed where it is used
//   stores.c    decides which values reach memory
//   sequence.c  orders the kernels
//   boundaries.c  says why each kernel is apart from the others
//   unmet.c     reports the requests that the plan does not meet
// values.c keeps what is known of each value up to date as it is placed.
#pragma once

#include "passes/group.h"
#include "passes/group/axis_map.h"
#include "passes/query.h"

// What is still worth computing where it is used.
enum {
    FEW_PARTS = 6,     // of a concat, each of whose elements computes every part
    MANY_WINDOWS = 16, // on each element, which all test for the same padding
    FEW_COSTLY = 3,    // ops in a row, which each of several users repeats
};

// Scores and the work on them, which no kernel should have to store.
struct score_region {
    struct node *seed; // the contraction whose axes are the space
    axis_set keys, queries;
    node_list nodes;
    int last_round; // of its sums over the queries
    bool varies;    // it is known to hold a value that is not constant
};

enum label {
    LABEL_NONE,
    LABEL_SCORE,    // spans the space: a product, or elementwise work and permutes of one
    LABEL_ROW,      // a reduction of scores over the keys, or what is made of those alone
    LABEL_CONSUMER, // a contraction, sum or scatter of scores that a chain can deliver
};

// Why a value did not join the last group that it depends on, or any if that is NULL.
struct refusal {
    const struct group *by;
    const char *reason;
};

struct group {
    struct kernel *kernel;
    int level;           // the order of creation: a group depends only on lower levels
    int weight;          // about how many ops it computes
    uint64_t sources;    // as in value_state
    bool reduces;        // `inner` is settled
    bool leads_to_check; // as in value_state, of some member
    bool sealed;         // takes no more reductions
    LIST(struct refusal)
    refusals;         // of a rows kernel, for each member that came to it from elsewhere
    node_list wanted; // members that other kernels use
};

struct value_state {
    // Within a region.
    struct score_region *region;
    enum label label;
    struct axis_map region_map; // of a consumer: the map of its operand `side`
    int side;
    bool leaves_region;  // something outside its chain uses it
    bool stays_free;     // as large as the scores, and cheaper to compute again than to store
    bool asks_for_chain; // a request needs this product in one, whether or not that pays
    const char *note;    // why this product is not fused, if the plan says so
    int round;           // the most chains that lie on one path from the inputs to it

    // Hoisting. No value is constant if that is turned off.
    bool is_constant;  // depends on constant inputs and literals alone
    bool is_kept;      // is stored for varying work
    bool is_left_free; // is computed by varying work

    // Updates in place.
    bool is_update;      // is stored over an input
    bool leads_to_check; // an index check needs it, and that check can come before any update
    bool is_staged;      // is stored, so that a scatter_set does not read what it overwrites

    int windows; // how often they read each element, perhaps through other views, up to
                 // MANY_WINDOWS

    // Placement.
    struct group *home;         // NULL for a free value
    int member;                 // its place among the home's members
    struct group *latest;       // the last group that it depends on
    bool aligned;               // `latest` could compute it at the point that `map` gives
    struct axis_map map;        // to the space of `latest`, or to the axes of `follows`
    const struct node *follows; // as in member
    struct node *partner;       // what `beside` asks it to be computed with
    const char *refusal;        // why it could not be
    node_list precursors;       // what is placed before it, unless that depends on it
    int size;                   // the ops that computing it where it is used would take
    int costly;                 // the most costly ones that follow one another
    bool gathers;               // whether some are gathers
    int parts;                  // of the concats among them
    int fastest;                // the axis most likely to have unit stride, or NO_AXIS
    uint64_t sources;           // a Bloom filter of the large tensors that it is made from

    // Storing.
    bool is_wanted, must_store, has_barrier;
    int visit; // the last walk that reached it
};

struct request {
    const struct node *beside;
    // What one kernel is to compute: the product beneath each operand or NULL, and the operands.
    const struct node *parts[4];
};

struct grouping {
    struct graph *graph;
    struct context *context;
    struct fusions *fusions;
    struct plan *plan;
    node_list order;
    node_list *users;
    struct value_state *values; // by node id
    bool *is_output;            // by node id: stored for an output
    LIST(struct group *) groups;
    LIST(struct request) requests;
    bool prepares; // constant values are being placed, which all come first
    int placed_count;
    int visit;
};

static inline struct value_state *value_of(const struct grouping *grouping,
                                           const struct node *node) {
    return &grouping->values[node->id];
}

// How much code computing a value takes, in plain ops.
static inline int weight_of(const struct value_state *value) {
    enum {
        COSTLY_WEIGHT = 6
    };
    return value->size + (COSTLY_WEIGHT * value->costly);
}

// Starts a walk, and tells a node's first visit in it.
static inline void begin_walk(struct grouping *grouping) {
    grouping->visit++;
}

static inline bool first_visit(struct grouping *grouping, const struct node *node) {
    struct value_state *value = value_of(grouping, node);
    bool first = value->visit != grouping->visit;
    value->visit = grouping->visit;
    return first;
}

static inline bool passes_scores(const struct node *node) {
    return node_class(node) == CLASS_ELEMENTWISE || node->op == OP_PERMUTE || node->op == OP_BESIDE;
}

bool extract_index_checks(struct plan *plan);

// `all` has the graph's values, operands first.
void read_requests(struct grouping *grouping, node_list all);
// Fails or warns for each that does not hold. The plan must have its boundaries.
void check_requests(struct grouping *grouping);

// By node id.
bool *find_constants(const struct graph *graph);
// A preparing kernel cannot write an output, so a cast that changes nothing is put between them.
// False on an error.
bool copy_constant_outputs(struct plan *plan, const bool *is_constant);
void choose_kept_constants(struct grouping *grouping);

// Gives the scatter_set beneath an output's the same destination, where nothing else needs it.
void share_destinations(struct plan *plan, const bool *is_constant);
// The destinations' values, in the order in which to place them.
node_list order_roots(struct grouping *grouping);
void mark_updates(struct grouping *grouping);
// Whether the group reads a large tensor that `node` does, which `sources` only suggests.
bool shares_source(struct grouping *grouping, const struct group *group, struct node *node);

void count_windows(struct grouping *grouping);
// Whether a value that no kernel has taken needs one of its own, for the windows that read it.
bool serves_windows(const struct grouping *grouping, const struct node *node);

void find_regions(struct grouping *grouping);

// Labels the row values, sets each value's round, and marks what leaves its region.
void trace_regions(struct grouping *grouping);
// Whether a chain is built to deliver `node`.
bool is_sink(const struct grouping *grouping, const struct node *node);
void build_chains(struct grouping *grouping, node_list sinks);

static inline bool is_later(const struct group *a, const struct group *b) {
    return a && (!b || a->level > b->level);
}

// Works out everything about `node` that follows from its operands.
void inherit(struct grouping *grouping, struct node *node);
struct group *add_group(struct grouping *grouping, enum kernel_kind kind, const struct node *space);
// Makes `group` the home of `member.node`. `map` is that of the node's own axes.
void settle(struct grouping *grouping, struct group *group, struct member member,
            struct axis_map map);
struct member make_member(struct node *node, enum member_role role, struct axis_map map);

bool has_room(const struct group *group, const struct value_state *value);
void place(struct grouping *grouping, struct node *node);

void choose_stores(struct grouping *grouping);
void sequence_kernels(struct grouping *grouping);

// For a value or a reduction that is about to start a rows kernel, or to join a sibling.
const char *why_not_latest(const struct grouping *grouping, const struct node *node);
void explain_boundaries(const struct grouping *grouping);
