// Replacing several values of a graph at once.
#pragma once

#include "ir/text.h"

// The live part of a graph at one moment. Its arrays are by id, for ids below `known`.
struct survey {
    struct usage usage;
    struct graph *graph;
    node_list outputs, order;
    int known;
    int *places; // in `order`, from 1; 0 for a node that is not live
    int *uses;   // outputs included
    node_list *users;
    int *stamps, stamp; // of the walk that last came by
};

struct survey *survey_graph(struct graph *graph);

static inline bool is_live(const struct survey *survey, const struct node *node) {
    return node->id < survey->known && survey->places[node->id] > 0;
}

struct edit {
    struct node *value, *replacement;
    // The replacement's own nodes, operands first, and the live values that they use. Only those
    // are subject to other edits.
    node_list inside, boundary;
};

typedef LIST(struct edit) edit_list;

// Within the replacement, `value` and the nodes of `originals` mean themselves, even if they are
// being replaced.
struct edit plan_edit(struct survey *survey, struct node *value, struct node *replacement,
                      node_list originals);

// Whether some replacement would come to depend on itself.
bool edits_make_cycle(struct survey *survey, const struct edit *edits, int count);

// Sets the outputs to the surveyed ones with the edits made, and gives for each id what a live node
// has become. If they make a cycle, changes nothing and gives NULL with no error. Of two edits of
// one value, the later counts.
struct node *const *apply_edits(struct survey *survey, const struct edit *edits, int count);
