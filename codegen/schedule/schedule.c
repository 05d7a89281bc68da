#include "codegen/schedule/in_place.h"
#include "codegen/schedule/independence.h"
#include "codegen/schedule/prepared.h"
#include "codegen/schedule/product/request.h"
#include "codegen/schedule/schedules.h"

#include <string.h>

struct lowering *begin_step(struct memory *memory, const struct kernel *kernel, const char *name) {
    struct context *context = memory->plan->graph->context;
    struct lowering *lowering = NEW(context, struct lowering, 1);
    lowering->memory = memory;
    lowering->kernel = kernel;
    const struct dim *threads =
        kernel->prepares ? dim_constant(context, PREPARING_THREADS) : memory->threads;
    lowering->builder = builder_create(context, memory->target, threads);
    lowering->builder->has_runs =
        kernel->kind == KERNEL_MATMUL && is_convolution(kernel->members.items[0].node);
    const struct dim *zero = dim_constant(context, 0);
    lowering->step = (struct step){name, lowering->builder->kernel, .flops = zero, .bytes = zero,
                                   .position = kernel->position};
    for (int axis = 0; axis < MAX_RANK; axis++)
        lowering->order[axis] = axis;
    lowering->step.prepares = kernel->prepares;
    return lowering;
}

void end_step(struct lowering *lowering) {
    lowering->step.kernel->argument_count = lowering->step.arguments.count;
    tile_collect_scalars(lowering->step.kernel);
    PUSH(lowering->builder->context, lowering->memory->schedule->steps, lowering->step);
}

bool has_role(const struct kernel *kernel, enum member_role role) {
    for (int i = 0; i < kernel->members.count; i++)
        if (kernel->members.items[i].role == role)
            return true;
    return false;
}

const struct dim *bytes_of(struct context *context, const struct node *node) {
    const struct dim *bits =
        dim_scale(context, node_elements(context, node), dtype_table[node->dtype].bits);
    return dim_floor_div(context, bits, dim_constant(context, 8));
}

static const struct dim *flops_of(struct context *context, const struct node *node) {
    if (node->op == OP_CONTRACT) {
        struct contraction contraction = contraction_of(node);
        return dim_scale(context,
                         dim_product(context, contraction.extents, contraction.label_count), 2);
    }
    if (node->op == OP_GROUPED_CONTRACT)
        return dim_mul(context, dim_scale(context, node->shape[node->rank - 1], 2),
                       node_elements(context, node->operands[0]));
    if (node->op == OP_REDUCE || node->op == OP_SCATTER_ADD || node->op == OP_SCAN)
        return node_elements(context, node->operands[0]);
    bool computes = node_class(node) == CLASS_ELEMENTWISE && dtype_is(node->dtype, FAMILY_FLOAT);
    return computes && node->op != OP_CAST ? node_elements(context, node)
                                           : dim_constant(context, 0);
}

static void measure(struct lowering *lowering) {
    struct context *context = lowering->builder->context;
    const struct kernel *kernel = lowering->kernel;
    struct step *step = &lowering->step;
    struct footprint footprint = kernel_footprint(context, lowering->memory->plan, kernel);
    for (int i = 0; i < footprint.computed.count; i++)
        step->flops = dim_add(context, step->flops, flops_of(context, footprint.computed.items[i]));
    for (int i = 0; i < footprint.loaded.count; i++)
        step->bytes = dim_add(context, step->bytes, bytes_of(context, footprint.loaded.items[i]));
    for (int i = 0; i < kernel->members.count; i++)
        if (kernel->members.items[i].stored)
            step->bytes =
                dim_add(context, step->bytes, bytes_of(context, kernel->members.items[i].node));
}

// Two elements of a 4-bit output share a byte, which two threads must not write.
static bool shares_bytes(const struct memory *memory, const struct kernel *kernel) {
    for (int i = 0; i < kernel->members.count; i++) {
        const struct node *node = kernel->members.items[i].node;
        if (dtype_table[node->dtype].bits < 8 && memory->layouts[node->id].count)
            return true;
    }
    return false;
}

// The outputs are the first storages.
static void place_outputs(struct memory *memory) {
    const struct plan *plan = memory->plan;
    for (int i = 0; i < plan_output_count(plan); i++)
        add_storage(memory, (struct storage){STORAGE_OUTPUT, i});
    for (int i = 0; i < 2 * plan->checks.count; i++)
        add_storage(memory, (struct storage){STORAGE_EXTREME, i});
    for (int i = 0; i < plan->destinations.count; i++) {
        const struct destination *at = &plan->destinations.items[i];
        struct layout layout = {at->output, at->node->dtype, at->offset};
        memcpy(layout.strides, at->strides, sizeof layout.strides);
        PUSH(plan->graph->context, memory->layouts[at->node->id], layout);
    }
}

static void schedule_kernel(struct lowering *lowering) {
    switch (lowering->kernel->kind) {
    case KERNEL_ROWS:
        schedule_rows(lowering);
        break;
    case KERNEL_MATMUL:
        schedule_product(lowering);
        break;
    case KERNEL_CHAIN:
        schedule_chain(lowering);
        break;
    case KERNEL_SCAN:
        schedule_scan(lowering);
        break;
    case KERNEL_SORT:
        schedule_sort(lowering);
        break;
    case KERNEL_WRITE:
        schedule_write(lowering);
        break;
    }
}

static void add_step(struct memory *memory, const struct kernel *kernel, const char *name) {
    struct lowering *lowering = begin_step(memory, kernel, name);
    lowering->builder->serial = shares_bytes(memory, kernel);
    measure(lowering);
    schedule_kernel(lowering);
    // An update that leaves its input as it is has nothing to do.
    if (lowering->step.kernel->phases.count > 0 || kernel->kind != KERNEL_ROWS)
        end_step(lowering);
}

// Adds a step that copies an input to a temporary, which later steps read in its place.
static void copy_input(struct memory *memory, struct node *input, int position) {
    struct member member = {input, MEMBER_VALUE, .stored = true, .fastest = NO_AXIS};
    struct kernel kernel = {KERNEL_ROWS, position, input->rank, .members = {&member, 1}};
    for (int axis = 0; axis < input->rank; axis++) {
        kernel.shape[axis] = input->shape[axis];
        member.axes[axis] = (int8_t)axis;
    }
    layout_list as_output = memory->layouts[input->id];
    memory->layouts[input->id] = (layout_list){0};
    add_step(memory, &kernel, "copy");
    memory->leaves[input->id] = memory->layouts[input->id].items;
    memory->layouts[input->id] = as_output;
}

// Copies the inputs that `kernel` is the first to overwrite, of those that need it.
static void copy_inputs_before(struct memory *memory, const struct kernel *kernel, bool *is_due) {
    const struct plan *plan = memory->plan;
    for (int i = 0; i < kernel->members.count; i++) {
        layout_list layouts = memory->layouts[kernel->members.items[i].node->id];
        for (int j = 0; kernel->members.items[i].stored && j < layouts.count; j++) {
            int output = layouts.items[j].storage;
            if (output >= plan_output_count(plan) || !is_due[output])
                continue;
            copy_input(memory, plan->graph->outputs.items[output].updates, kernel->position);
            is_due[output] = false;
        }
    }
}

static axis_set *find_depths(const struct plan *plan) {
    axis_set *depths = NEW(plan->graph->context, axis_set, plan->graph->node_count);
    for (int i = 0; i < plan->kernels.count; i++) {
        const struct node *product = plan->kernels.items[i]->members.items[0].node;
        if (plan->kernels.items[i]->kind != KERNEL_MATMUL || product->op != OP_CONTRACT)
            continue;
        struct contraction contraction = contraction_of(product);
        for (int side = 0; side < 2; side++) {
            const struct node *operand = product->operands[side];
            axis_set depth = 0;
            for (int axis = 0; axis < operand->rank; axis++)
                depth |= has_axis(contraction.summed, contraction.labels[side][axis])
                             ? axis_bit(axis)
                             : 0;
            if (depth && has_axis(depth, operand->rank - 1))
                depths[operand->id] = depth;
        }
    }
    return depths;
}

// `needs_copy` is by output, and is of the input that it updates.
static struct schedule *build_steps(const struct plan *plan, const struct target *target,
                                    struct schedule_options options, const bool *needs_copy) {
    const struct graph *graph = plan->graph;
    struct context *context = graph->context;
    struct memory memory = {
        .plan = plan,
        .target = target,
        .schedule = NEW(context, struct schedule, 1),
        .threads = dim_symbol(context, graph->symbols.count),
        .options = options,
        .layouts = NEW(context, layout_list, graph->node_count),
        .depths = find_depths(plan),
        .leaves = NEW(context, struct layout *, graph->node_count),
    };
    bool *is_due = duplicate(context, needs_copy, (size_t)graph->outputs.count * sizeof(bool));
    place_outputs(&memory);
    for (int i = 0; i < plan->kernels.count && !failed(context); i++) {
        const struct kernel *kernel = plan->kernels.items[i];
        copy_inputs_before(&memory, kernel, is_due);
        add_step(&memory, kernel, kernel_name(kernel));
    }
    demote_unread_storages(&memory);
    return memory.schedule;
}

struct schedule *schedule_plan(const struct plan *plan, const struct target *target,
                               struct schedule_options options) {
    struct context *context = plan->graph->context;
    if (!check_plan_requests(plan, options.plan))
        return NULL;
    context->derives_sizes = true;
    bool *needs_copy = NEW(context, bool, plan->graph->outputs.count);
    struct schedule *schedule = NULL;
    do
        schedule = build_steps(plan, target, options, needs_copy);
    while (!failed(context) && find_unsafe_updates(schedule, plan, needs_copy));
    find_in_place(schedule, plan);
    bind_updates(schedule, plan);
    find_independent_steps(context, schedule);
    context->derives_sizes = false;
    return failed(context) ? NULL : schedule;
}
