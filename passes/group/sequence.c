// Orders the kernels so that temporaries live briefly: each runs when it is first needed, but one
// that only writes outputs, such as a weight's gradient, runs as soon as it can.
//
// A kernel that updates an input also waits for the index checks and for all that read the old
// value, except those that need its own result.
#include "passes/group/grouping.h"

typedef LIST(int) level_list;

struct vertex {
    level_list needs, feeds;
    int waiting, next;
    bool is_loaded_from, done;
    int reached_from; // the last search that found it to come after an update
};

struct sequencer {
    struct grouping *grouping;
    struct vertex *vertices; // by level
    level_list *readers;     // by input
    int search;
};

static void add_edge(struct sequencer *sequencer, int earlier, int later) {
    PUSH(sequencer->grouping->context, sequencer->vertices[later].needs, earlier);
    PUSH(sequencer->grouping->context, sequencer->vertices[earlier].feeds, later);
    sequencer->vertices[later].waiting++;
}

static void link_sources(struct sequencer *sequencer, int level, node_list loaded, bool prepared) {
    struct grouping *grouping = sequencer->grouping;
    for (int i = 0; i < loaded.count; i++) {
        const struct kernel *source = grouping->plan->stored_by[loaded.items[i]->id];
        if (loaded.items[i]->op == OP_INPUT || source->prepares != prepared)
            continue;
        add_edge(sequencer, source->position, level);
        sequencer->vertices[source->position].is_loaded_from = true;
    }
}

static void link_kernels(struct sequencer *sequencer) {
    struct grouping *grouping = sequencer->grouping;
    struct context *context = grouping->context;
    for (int level = 0; level < grouping->groups.count; level++)
        grouping->groups.items[level]->kernel->position = level;
    for (int level = 0; level < grouping->groups.count; level++) {
        const struct kernel *kernel = grouping->groups.items[level]->kernel;
        node_list loaded = kernel_footprint(context, grouping->plan, kernel).loaded;
        // What is prepared comes last, so that it lives briefly if this kernel packs it.
        link_sources(sequencer, level, loaded, false);
        link_sources(sequencer, level, loaded, true);
        for (int i = 0; i < loaded.count; i++)
            if (loaded.items[i]->op == OP_INPUT)
                PUSH(context, sequencer->readers[node_integer(loaded.items[i], 0)], level);
    }
}

// Puts `level` after each of `others` that does not have to follow it.
static void wait_for(struct sequencer *sequencer, int level, level_list others) {
    level_list reached = {0};
    PUSH(sequencer->grouping->context, reached, level);
    sequencer->vertices[level].reached_from = ++sequencer->search;
    for (int i = 0; others.count && i < reached.count; i++) {
        level_list feeds = sequencer->vertices[reached.items[i]].feeds;
        for (int j = 0; j < feeds.count; j++) {
            if (sequencer->vertices[feeds.items[j]].reached_from != sequencer->search)
                PUSH(sequencer->grouping->context, reached, feeds.items[j]);
            sequencer->vertices[feeds.items[j]].reached_from = sequencer->search;
        }
    }
    for (int i = 0; i < others.count; i++)
        if (sequencer->vertices[others.items[i]].reached_from != sequencer->search)
            add_edge(sequencer, others.items[i], level);
}

static void link_updates(struct sequencer *sequencer) {
    const struct plan *plan = sequencer->grouping->plan;
    level_list checks = {0};
    for (int i = 0; i < plan->destinations.count; i++)
        if (plan->destinations.items[i].output >= plan_output_count(plan))
            PUSH(sequencer->grouping->context, checks,
                 plan->stored_by[plan->destinations.items[i].node->id]->position);
    // Where both cannot be had, a check comes first, since a late reader only costs a copy.
    for (int of_readers = 0; of_readers < 2; of_readers++) {
        for (int i = 0; i < plan->destinations.count; i++) {
            const struct destination *at = &plan->destinations.items[i];
            int input = updated_input(&plan->graph->outputs.items[at->output]);
            if (input >= 0)
                wait_for(sequencer, plan->stored_by[at->node->id]->position,
                         of_readers ? sequencer->readers[input] : checks);
        }
    }
}

static void run(struct sequencer *sequencer, int level) {
    struct grouping *grouping = sequencer->grouping;
    struct vertex *vertex = &sequencer->vertices[level];
    struct kernel *kernel = grouping->groups.items[level]->kernel;
    vertex->done = true;
    kernel->position = grouping->plan->kernels.count;
    if (kernel->members.count)
        PUSH(grouping->context, grouping->plan->kernels, kernel);
    for (int i = 0; i < vertex->feeds.count; i++) {
        struct vertex *fed = &sequencer->vertices[vertex->feeds.items[i]];
        if (--fed->waiting == 0 && !fed->is_loaded_from)
            run(sequencer, vertex->feeds.items[i]);
    }
}

void sequence_kernels(struct grouping *grouping) {
    struct context *context = grouping->context;
    struct sequencer sequencer = {grouping, NEW(context, struct vertex, grouping->groups.count),
                                  NEW(context, level_list, grouping->graph->inputs.count)};
    link_kernels(&sequencer);
    link_updates(&sequencer);
    LIST(int) stack = {0};
    for (int level = grouping->groups.count - 1; level >= 0; level--)
        if (!sequencer.vertices[level].is_loaded_from)
            PUSH(context, stack, level);
    while (stack.count) {
        int level = stack.items[stack.count - 1];
        struct vertex *vertex = &sequencer.vertices[level];
        if (!vertex->done && vertex->next < vertex->needs.count) {
            PUSH(context, stack, vertex->needs.items[vertex->next++]);
            continue;
        }
        if (!vertex->done)
            run(&sequencer, level);
        stack.count--;
    }
}
