#include "capi/graph.h"
#include "capi/status.h"
#include "passes/autodiff.h"

#include <string.h>

SAME_VALUE(JOINT_RESULT, JIT_TRAIT_RESULT);
SAME_VALUE(JOINT_GRADIENT, JIT_TRAIT_GRADIENT);
SAME_VALUE(JOINT_BACKWARD, JIT_TRAIT_BACKWARD);
SAME_VALUE(JOINT_INCOMING, JIT_TRAIT_INCOMING);
SAME_VALUE(JOINT_VIEW, JIT_TRAIT_VIEW);
SAME_VALUE(JOINT_OPAQUE, JIT_TRAIT_OPAQUE);
SAME_VALUE(JOINT_DECIDES, JIT_TRAIT_DECIDES);
SAME_VALUE(JOINT_CHECKPOINTED, JIT_TRAIT_CHECKPOINTED);
SAME_VALUE(JOINT_BOUNDARY, JIT_TRAIT_BOUNDARY);
SAME_VALUE(JOINT_EDITABLE, JIT_TRAIT_EDITABLE);
SAME_VALUE(JOINT_SAVED, JIT_TRAIT_SAVED);
SAME_VALUE(JOINT_COMPUTED, JIT_TRAIT_COMPUTED);

struct partition {
    const struct graph *source;
    unsigned *traits;
    const int *operands;
    int operand_count;
    const int64_t *symbols;
    char **changes;
};

static void partition(struct context *context, void *data) {
    const struct partition *work = data;
    size_t bytes = (size_t)work->source->outputs.count * sizeof *work->traits;
    unsigned *traits = duplicate(context, work->traits, bytes);
    struct graph *graph = graph_clone(context, work->source, NULL);
    const char *changes =
        graph ? partition_trace(graph, traits, work->operands, work->operand_count, work->symbols)
              : NULL;
    if (!changes)
        return;
    *work->changes = text_for_caller(context, changes);
    memcpy(work->traits, traits, bytes);
}

jit_status jit_graph_partition(const jit_graph *joint, unsigned *traits, int count,
                               const int *operands, int operand_count, const int64_t *symbols,
                               char **changes) {
    REQUIRE(joint);
    REQUIRE(traits);
    REQUIRE(operands);
    REQUIRE(changes);
    if (count != joint->graph->outputs.count)
        return refuse(JIT_ERROR_INVALID, "expected traits for the graph's %d outputs, but got %d",
                      joint->graph->outputs.count, count);
    struct partition work = {joint->graph, traits, operands, operand_count, symbols, changes};
    return run_guarded(partition, &work);
}
