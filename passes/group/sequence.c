// Orders the kernels so that temporaries live briefly: each runs when it is first needed, but one
// that only writes outputs, such as a weight's gradient, runs as soon as it can.
#include "passes/group/grouping.h"

struct turn {
    LIST(int) needs, feeds; // levels
    int waiting, next;
    bool done;
};

struct sequencer {
    struct grouping *grouping;
    struct turn *turns; // by level
};

static void link_sources(struct sequencer *sequencer, int level, node_list loaded, bool prepared) {
    struct grouping *grouping = sequencer->grouping;
    for (int i = 0; i < loaded.count; i++) {
        const struct kernel *source = grouping->plan->stored_by[loaded.items[i]->id];
        if (loaded.items[i]->op == OP_INPUT || source->prepares != prepared)
            continue;
        PUSH(grouping->context, sequencer->turns[level].needs, source->position);
        PUSH(grouping->context, sequencer->turns[source->position].feeds, level);
        sequencer->turns[level].waiting++;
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
    }
}

static void run(struct sequencer *sequencer, int level) {
    struct grouping *grouping = sequencer->grouping;
    struct turn *turn = &sequencer->turns[level];
    struct kernel *kernel = grouping->groups.items[level]->kernel;
    turn->done = true;
    kernel->position = grouping->plan->kernels.count;
    if (kernel->members.count)
        PUSH(grouping->context, grouping->plan->kernels, kernel);
    for (int i = 0; i < turn->feeds.count; i++) {
        struct turn *fed = &sequencer->turns[turn->feeds.items[i]];
        if (--fed->waiting == 0 && fed->feeds.count == 0)
            run(sequencer, turn->feeds.items[i]);
    }
}

void sequence_kernels(struct grouping *grouping) {
    struct context *context = grouping->context;
    struct sequencer sequencer = {grouping, NEW(context, struct turn, grouping->groups.count)};
    link_kernels(&sequencer);
    LIST(int) stack = {0};
    for (int level = grouping->groups.count - 1; level >= 0; level--)
        if (sequencer.turns[level].feeds.count == 0)
            PUSH(context, stack, level);
    while (stack.count) {
        int level = stack.items[stack.count - 1];
        struct turn *turn = &sequencer.turns[level];
        if (!turn->done && turn->next < turn->needs.count) {
            PUSH(context, stack, turn->needs.items[turn->next++]);
            continue;
        }
        if (!turn->done)
            run(&sequencer, level);
        stack.count--;
    }
}
