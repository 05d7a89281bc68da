// Applying a captured region to other values.
#include "ir/build.h"
#include "ir/text/machine.h"

static int index_of(node_list nodes, int count, const struct node *node) {
    for (int i = 0; i < count; i++)
        if (nodes.items[i] == node)
            return i;
    return -1;
}

// An input of a region other than its holes. A uniform one takes the shape that the holes now have.
static struct value side_input(struct machine *machine, const struct region *region,
                               struct value inputs, struct node *node) {
    struct node *source = splat_source(node), *like = as_tensor(machine, inputs.items[0]);
    if (!source || !same_shape(node, region->holes.items[0]))
        return value_tensor(node);
    return value_tensor(build_broadcast(machine->graph, source, like->shape, like->rank, NULL));
}

struct value apply_region(struct machine *machine, struct value value, struct value inputs) {
    struct context *context = machine->context;
    if (value.kind == VALUE_TEXT) {
        struct argument *arguments = NEW(context, struct argument, inputs.count);
        for (int i = 0; i < inputs.count; i++)
            arguments[i].value = inputs.items[i];
        return apply_named(machine, library_callee(machine->library, value.text), value.text,
                           arguments, inputs.count);
    }
    if (value.kind != VALUE_REGION)
        reject_value(machine, "a region", value);
    const struct region *region = value.region;
    if (inputs.count != region->holes.count)
        machine_reject(machine, "the region has %d inputs, but is given %d", region->holes.count,
                       inputs.count);
    struct value *images = new_items(machine, region->nodes.count);
    for (int i = 0; i < region->nodes.count; i++) {
        struct node copy = *region->nodes.items[i];
        struct node **operands = NEW(context, struct node *, copy.operand_count);
        for (int j = 0; j < copy.operand_count; j++) {
            int hole = index_of(region->holes, region->holes.count, copy.operands[j]);
            int inner = index_of(region->nodes, i, copy.operands[j]);
            struct value image = hole >= 0 ? inputs.items[hole]
                                 : inner >= 0
                                     ? images[inner]
                                     : side_input(machine, region, inputs, copy.operands[j]);
            machine_check(machine);
            operands[j] = as_tensor(machine, image);
        }
        copy.operands = operands;
        images[i] = machine_apply(machine, node_callee(machine->graph, &copy),
                                  node_arguments(context, &copy));
    }
    return images[region->nodes.count - 1];
}
