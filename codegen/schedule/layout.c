// Where tensors are in memory, and the stores that put them there.
#include "codegen/schedule/lower.h"

#include <string.h>

int add_storage(struct memory *memory, struct storage storage) {
    PUSH(memory->plan->graph->context, memory->schedule->storages, storage);
    return memory->schedule->storages.count - 1;
}

const struct buffer *storage_buffer(struct lowering *lowering, int storage) {
    struct context *context = lowering->builder->context;
    void **slot = table_slot(context, &lowering->buffers, &storage, sizeof storage);
    if (!*slot) {
        struct buffer buffer = {SPACE_ARGUMENT, "argument", lowering->step.arguments.count};
        PUSH(context, lowering->step.arguments, storage);
        *slot = duplicate(context, &buffer, sizeof buffer);
    }
    return *slot;
}

const struct layout *leaf_layout(struct memory *memory, const struct node *leaf) {
    const struct graph *graph = memory->plan->graph;
    struct context *context = graph->context;
    struct layout **known = &memory->leaves[leaf->id];
    if (*known)
        return *known;
    struct storage storage = {.kind = STORAGE_INPUT};
    struct port port = {.node = (struct node *)leaf};
    if (leaf->op == OP_INPUT) {
        storage.port = (int)node_integer(leaf, 0);
        port = graph->inputs.items[storage.port];
    } else {
        storage.kind = STORAGE_CONSTANT;
        storage.data = leaf->attributes[2]->text;
        storage.bytes = dim_constant(context, (int64_t)leaf->attributes[2]->count);
    }
    *known = NEW(context, struct layout, 1);
    **known = (struct layout){add_storage(memory, storage), leaf->dtype};
    memcpy((*known)->strides, port_strides(context, &port), (size_t)leaf->rank * sizeof(void *));
    return *known;
}

const struct expr *layout_index(struct lowering *lowering, const struct layout *layout,
                                const struct node *node, const struct expr *const *indices) {
    struct expr_pool *pool = lowering->builder->pool;
    const struct expr *index =
        layout->offset ? index_dim(pool, layout->offset) : index_constant(pool, 0);
    for (int axis = 0; axis < node->rank; axis++)
        if (!dim_equals(node->shape[axis], 1))
            index = index_step(pool, index, indices[axis], layout->strides[axis]);
    return index;
}

static bool leads(const struct member *member) {
    return member->role == MEMBER_SUM || member->role == MEMBER_CONSUMER ||
           member->role == MEMBER_SIDE;
}

// For each axis of a member, the axis of the points that it is stored at.
static void own_axes(const struct member *member, int8_t *axes) {
    const struct node *node = member->node;
    axis_set dropped = member->role == MEMBER_ROW ? node_axes(node, 1) : 0;
    for (int from = 0, axis = 0; axis < node->rank; from++)
        if (!has_axis(dropped, from)) {
            axes[axis] = (int8_t)(leads(member) ? axis : member->axes[from]);
            axis++;
        }
}

// Temporaries are laid out as their kernel walks them. A consumer's vectors run along its width.
static int axis_key(const struct lowering *lowering, const struct member *member, int axis) {
    const struct node *lead = leads(member) ? member->node : member->follows;
    if (!lead)
        return lowering->order[axis];
    for (int i = 0; lead->op == OP_CONTRACT && i < lowering->kernel->members.count; i++) {
        const struct member *consumer = &lowering->kernel->members.items[i];
        if (consumer->node == lead &&
            !has_axis(contraction_of(lead).in_operand[consumer->operand], axis))
            return MAX_RANK + axis;
    }
    return axis;
}

// A product reads an operand in place only if the axes of its depth lie together. They are moved
// inwards if the innermost is one of them.
static void gather_depth(axis_set depth, int *keys, int rank) {
    int innermost = 0;
    for (int axis = 1; axis < rank; axis++)
        innermost = keys[axis] > keys[innermost] ? axis : innermost;
    int shift = has_axis(depth, innermost) ? keys[innermost] + 1 : 0;
    for (int axis = 0; axis < rank; axis++)
        keys[axis] += has_axis(depth, axis) ? shift : 0;
}

static struct layout temporary_layout(struct lowering *lowering, const struct member *member) {
    struct context *context = lowering->builder->context;
    const struct node *node = member->node;
    int8_t axes[MAX_RANK];
    own_axes(member, axes);
    struct layout layout = {.dtype = node->dtype};
    if (dtype_table[node->dtype].bits < 8)
        layout.dtype = dtype_is(node->dtype, FAMILY_SIGNED) ? DTYPE_S8 : DTYPE_U8;
    int keys[MAX_RANK] = {0};
    for (int axis = 0; axis < node->rank; axis++)
        keys[axis] = axis_key(lowering, member, axes[axis]);
    bool is_streamed = lowering->kernel->kind == KERNEL_ROWS && member->role == MEMBER_VALUE;
    // Images keep their channels where they are, from one convolution to the next.
    if (is_streamed && lowering->memory->plan->has_windows && member->fastest != NO_AXIS &&
        member->fastest < node->rank - 1)
        keys[member->fastest] += 2 * MAX_RANK;
    else if (is_streamed)
        gather_depth(lowering->memory->depths[node->id], keys, node->rank);
    for (int axis = 0; axis < node->rank; axis++) {
        layout.strides[axis] = dim_constant(context, 1);
        for (int other = 0; other < node->rank; other++)
            if (keys[other] > keys[axis])
                layout.strides[axis] = dim_mul(context, layout.strides[axis], node->shape[other]);
    }
    const struct dim *bytes =
        dim_scale(context, node_elements(context, node), dtype_table[layout.dtype].bits / 8);
    enum storage_kind kind = lowering->kernel->prepares ? STORAGE_PREPARED : STORAGE_TEMPORARY;
    layout.storage = add_storage(lowering->memory, (struct storage){.kind = kind, .bytes = bytes});
    return layout;
}

layout_list member_layouts(struct lowering *lowering, const struct member *member) {
    layout_list *layouts = &lowering->memory->layouts[member->node->id];
    if (layouts->count == 0)
        PUSH(lowering->builder->context, *layouts, temporary_layout(lowering, member));
    return *layouts;
}

static struct store place_in(struct lowering *lowering, const struct layout *layout,
                             const struct member *member, const struct point *point) {
    int8_t axes[MAX_RANK];
    own_axes(member, axes);
    const struct expr *indices[MAX_RANK];
    for (int axis = 0; axis < member->node->rank; axis++)
        indices[axis] = point->at[axes[axis]];
    return (struct store){storage_buffer(lowering, layout->storage),
                          layout_index(lowering, layout, member->node, indices)};
}

struct store member_place(struct lowering *lowering, const struct member *member,
                          const struct point *point) {
    return place_in(lowering, member_layouts(lowering, member).items, member, point);
}

// Whether `from` is `to`, or is the input that the output `to` updates.
static bool is_same_memory(const struct lowering *lowering, const struct buffer *from,
                           const struct buffer *to) {
    if (from == to || from->space != SPACE_ARGUMENT)
        return from == to;
    const struct storage *storages = lowering->memory->schedule->storages.items;
    const struct storage *input = &storages[lowering->step.arguments.items[from->argument]];
    const struct storage *output = &storages[lowering->step.arguments.items[to->argument]];
    return input->kind == STORAGE_INPUT && output->kind == STORAGE_OUTPUT &&
           updated_input(&lowering->memory->plan->graph->outputs.items[output->port]) ==
               input->port;
}

static void add_member_stores(struct lowering *lowering, const struct member *member,
                              const struct point *point, store_list *stores) {
    int8_t axes[MAX_RANK];
    own_axes(member, axes);
    const struct expr *value = lower_at(lowering, member->node, axes, point);
    layout_list layouts = member_layouts(lowering, member);
    for (int i = 0; i < layouts.count; i++) {
        struct store store = place_in(lowering, &layouts.items[i], member, point);
        store.value = expr_cast(lowering->builder->pool, value, layouts.items[i].dtype);
        // A total that was summed in its place is there already, as is what an update leaves alone.
        if (!is_plain_load(value) || !is_same_memory(lowering, value->buffer, store.buffer) ||
            value->operands[0] != store.index)
            PUSH(lowering->builder->context, *stores, store);
    }
}

store_list result_stores(struct lowering *lowering, const struct member *lead,
                         const struct point *point, const struct expr *value) {
    const struct kernel *kernel = lowering->kernel;
    store_list stores = {0};
    bind_anchor(lowering, lead->node, value);
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        if (member->stored && (member == lead || member->follows == lead->node))
            add_member_stores(lowering, member, point, &stores);
    }
    return stores;
}

store_list space_stores(struct lowering *lowering, const struct point *point, bool rows) {
    const struct kernel *kernel = lowering->kernel;
    store_list stores = {0};
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        if (member->stored && !leads(member) && !member->follows &&
            rows == (member->node->rank < kernel->rank))
            add_member_stores(lowering, member, point, &stores);
    }
    return stores;
}
