#include "tests/support/random_graph.h"

#include "ir/text.h"
#include "tests/support/random_steps.h"

enum {
    MAX_STEPS = 24,
    KIND_COUNT = 11
};

static const grow_step steps[KIND_COUNT] = {
    grow_elementwise,         grow_cast,     grow_view,       grow_reduction,
    grow_contraction,         grow_indexing, grow_scan,       grow_ranking,
    grow_grouped_contraction, grow_window,   grow_convolution};

struct recipe {
    int weights[KIND_COUNT];
    grow_step opening; // comes once, after a few other steps
    int mean_steps;
    bool matrices; // starts from a matrix or a batch of them, with large extents
    bool all_symbolic;
    bool has_state; // a step in four is a scatter_set, and outputs update the inputs that they fit
};

// Tiny and prime sizes, those around a vector or a tile, and some beyond a cache block.
static int64_t choose_size(struct choices *choices) {
    static const int sizes[] = {2,  3,  1,  5,  7,  4,   8,   6,   13,  16,  17,   11,  3,  5,
                                24, 31, 32, 33, 48, 64,  67,  97,  2,   19,  130,  9,   15, 37,
                                1,  12, 0,  65, 40, 149, 257, 300, 521, 771, 1031, 4099};
    return CHOOSE_FROM(choices, sizes);
}

static int64_t choose_matrix_size(struct choices *choices) {
    static const int sizes[] = {2, 1, 3, 7, 17, 32, 47, 64, 96, 101, 130, 160, 211, 290, 531, 1100};
    return CHOOSE_FROM(choices, sizes);
}

static void choose_extents(struct grower *grower, struct trial *trial,
                           const struct recipe *recipe) {
    bool symbolic = one_in(grower->choices, 3) || recipe->all_symbolic, matrices = recipe->matrices;
    for (int i = 0; i < 4; i++) {
        int64_t size = !matrices ? choose_size(grower->choices)
                       : i == 0  ? 2 + choose(grower->choices, 3)
                                 : choose_matrix_size(grower->choices);
        const struct dim *extent = dim_constant(grower->context, size);
        if ((one_in(grower->choices, 2) && symbolic) || recipe->all_symbolic) {
            const char *name = formatted(grower->context, "%c", "BMKN"[i]);
            extent = graph_symbol(grower->graph, name);
            grower->symbols[dim_as_symbol(extent)] = size;
            PUSH(grower->context, trial->bindings, (struct symbol_value){name, size});
        }
        PUSH(grower->context, grower->extents, extent);
    }
}

// Empty axes count as 1, since a reduction can drop them.
static bool is_small(const struct grower *grower, const struct dim *const *shape, int rank) {
    double size = 1;
    for (int axis = 0; axis < rank; axis++) {
        int64_t extent = bound_size(&shape[axis], 1, grower->symbols);
        size *= extent ? (double)extent : 1;
    }
    return rank <= RANDOM_MAX_RANK && size <= (double)grower->max_elements;
}

// Estimates `root` and all below it, and tells whether they are fit for a test.
static bool is_acceptable(struct grower *grower, struct node *root) {
    while (grower->estimates.count < grower->graph->node_count)
        PUSH(grower->context, grower->estimates, (struct estimate){0});
    struct estimate *estimates = grower->estimates.items;
    node_list nodes = nodes_below(grower->context, grower->graph, &root, 1);
    for (int i = 0; i < nodes.count; i++) {
        const struct node *node = nodes.items[i];
        struct estimate operands[2 + MAX_RANK];
        for (int j = 0; j < node->operand_count; j++)
            operands[j] = estimates[node->operands[j]->id];
        estimates[node->id] = node->op == OP_INPUT ? estimate_input(node->dtype)
                                                   : estimate_node(node, operands, grower->symbols);
        if (!estimate_is_useful(estimates[node->id], node->dtype) ||
            !is_small(grower, node->shape, node->rank))
            return false;
    }
    return true;
}

static void take_step(struct grower *grower, grow_step step) {
    int input_count = grower->graph->inputs.count;
    struct node *x = grow_pick(grower), *y = step(grower, x);
    if (y && y != x && is_acceptable(grower, y)) {
        PUSH(grower->context, grower->values, y);
        return;
    }
    // The step's inputs go with it.
    grower->graph->inputs.count = input_count;
    grower->graph->input_names = (struct table){0};
}

static void take_steps(struct grower *grower, const struct recipe *recipe, int mean) {
    int total = 0;
    for (int kind = 0; kind < KIND_COUNT; kind++)
        total += recipe->weights[kind];
    for (int i = 0; another(grower->choices, mean) && i < MAX_STEPS; i++) {
        int draw = choose(grower->choices, total), kind = 0;
        while (draw >= recipe->weights[kind])
            draw -= recipe->weights[kind++];
        take_step(grower,
                  recipe->has_state && one_in(grower->choices, 4) ? grow_write : steps[kind]);
    }
}

static void add_first_input(struct grower *grower, bool matrices) {
    static const int ranks[] = {2, 1, 2, 3, 2, 3, 4, 0};
    const struct dim *shape[MAX_RANK];
    int rank = matrices ? 2 + one_in(grower->choices, 3) : CHOOSE_FROM(grower->choices, ranks);
    const struct dim **extents = grower->extents.items + (matrices && rank == 2);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = one_in(grower->choices, 4) ? grow_extent(grower) : extents[axis];
    while (!is_small(grower, shape, rank))
        rank--;
    struct node *input = grow_input(grower, grow_dtype(grower), shape, rank);
    is_acceptable(grower, input);
    PUSH(grower->context, grower->values, input);
}

// Every value that nothing uses is an output, and so are some that are used.
static void add_outputs(struct grower *grower, struct trial *trial) {
    struct context *context = grower->context;
    struct graph *graph = grower->graph;
    node_list order = nodes_below(context, graph, grower->values.items, grower->values.count);
    node_list *users = graph_users(context, graph, order);
    for (int i = grower->values.count - 1; i >= 0; i--) {
        struct node *value = grower->values.items[i];
        if (users[value->id].count > 0 && !one_in(grower->choices, i == 0 ? 30 : 6))
            continue;
        graph_add_output(graph, formatted(context, "y%d", graph->outputs.count), value,
                         grow_strides(grower, value->shape, value->rank, false));
        // The compiled and the interpreted result may each be off by the error.
        struct tolerance tolerance = {.absolute = 2 * grower->estimates.items[value->id].error};
        PUSH(context, trial->tolerances, tolerance);
    }
}

static void declare_updates(struct grower *grower) {
    struct graph *graph = grower->graph;
    bool *is_updated = NEW(grower->context, bool, graph->inputs.count);
    for (int i = 0; i < graph->outputs.count; i++) {
        struct port *output = &graph->outputs.items[i];
        for (int j = 0; j < graph->inputs.count && !output->updates; j++) {
            struct port *input = &graph->inputs.items[j];
            if (is_updated[j] || input->node->dtype != output->node->dtype ||
                !same_shape(input->node, output->node) || one_in(grower->choices, 5))
                continue;
            is_updated[j] = true;
            input->strides = output->strides;
            output->updates = input->node;
        }
    }
}

static void grow_graph(struct trial *trial, struct choices *choices, const struct recipe *recipe) {
    struct grower grower = {.context = trial->context, .choices = choices};
    grower.graph = graph_create(trial->context, NULL);
    grower.max_elements = one_in(choices, 6) || recipe->matrices ? 200000 : 20000;
    choose_extents(&grower, trial, recipe);
    add_first_input(&grower, recipe->matrices);
    take_steps(&grower, recipe, 1);
    take_step(&grower, recipe->opening);
    take_steps(&grower, recipe, recipe->mean_steps);
    add_outputs(&grower, trial);
    if (recipe->has_state)
        declare_updates(&grower);
    trial->text = text_print_graph(trial->context, grower.graph);
}

void random_elementwise_graph(struct trial *trial, struct choices *choices) {
    grow_graph(trial, choices, &(struct recipe){{8, 3, 0, 0, 0, 0}, grow_elementwise, 5});
}

void random_view_graph(struct trial *trial, struct choices *choices) {
    grow_graph(trial, choices, &(struct recipe){{3, 1, 8, 0, 0, 1}, grow_view, 5});
}

void random_reduction_graph(struct trial *trial, struct choices *choices) {
    grow_graph(trial, choices, &(struct recipe){{5, 1, 2, 4, 0, 0}, grow_reduction, 4});
}

void random_contraction_graph(struct trial *trial, struct choices *choices) {
    grow_graph(trial, choices, &(struct recipe){{6, 2, 2, 1, 2, 0}, grow_contraction, 3});
}

void random_matmul_graph(struct trial *trial, struct choices *choices) {
    grow_graph(trial, choices, &(struct recipe){{6, 2, 1, 2, 2, 0}, grow_contraction, 3, true});
}

void random_scan_graph(struct trial *trial, struct choices *choices) {
    bool matrices = one_in(choices, 2);
    grow_graph(
        trial, choices,
        &(struct recipe){
            {5, 2, 3, 1, 0, 0, 2, 1}, grow_scan, 3, matrices, .has_state = one_in(choices, 3)});
}

void random_sort_graph(struct trial *trial, struct choices *choices) {
    bool matrices = one_in(choices, 2);
    grow_graph(
        trial, choices,
        &(struct recipe){
            {4, 3, 3, 1, 0, 1, 1, 2}, grow_ranking, 2, matrices, .has_state = one_in(choices, 3)});
}

void random_grouped_graph(struct trial *trial, struct choices *choices) {
    grow_graph(trial, choices,
               &(struct recipe){{6, 2, 1, 1, 0, 0, 0, 0, 1},
                                grow_grouped_contraction,
                                2,
                                true,
                                .has_state = one_in(choices, 3)});
}

void random_window_graph(struct trial *trial, struct choices *choices) {
    grow_step opening = one_in(choices, 3) ? grow_window : grow_convolution;
    bool matrices = one_in(choices, 2);
    grow_graph(trial, choices,
               &(struct recipe){{5, 2, 3, 2, 0, 1, 0, 0, 0, 3, 2},
                                opening,
                                3,
                                matrices,
                                .has_state = one_in(choices, 4)});
}

void random_mixed_graph(struct trial *trial, struct choices *choices) {
    grow_graph(trial, choices, &(struct recipe){{6, 2, 5, 3, 3, 2}, grow_indexing, 10});
}

void random_symbolic_graph(struct trial *trial, struct choices *choices) {
    bool matrices = one_in(choices, 2);
    grow_graph(trial, choices,
               &(struct recipe){{5, 1, 4, 3, 4, 1}, grow_contraction, 5, matrices, true});
}

void random_state_graph(struct trial *trial, struct choices *choices) {
    bool matrices = one_in(choices, 4);
    grow_step opening = one_in(choices, 2) ? grow_write : grow_elementwise;
    grow_graph(trial, choices,
               &(struct recipe){{8, 1, 3, 2, 2, 1, 1, 1}, opening, 4, matrices, .has_state = true});
}
