#include "jit/run/binding.h"

#include "ir/node.h"

#include <string.h>

const char *port_label(struct context *context, const struct graph *graph, int i) {
    return formatted(context, "%s '%.200s'", i < graph->inputs.count ? "input" : "output",
                     graph_port(graph, i)->name);
}

bool view_is_empty(const struct view *view) {
    for (int axis = 0; axis < view->rank; axis++)
        if (view->shape[axis] == 0)
            return true;
    return false;
}

// Only an empty tensor's strides can wrap, and they are never used.
static const int64_t *row_major(const struct view *view, int64_t *strides) {
    uint64_t stride = 1;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        strides[axis] = (int64_t)stride;
        stride *= (uint64_t)view->shape[axis];
    }
    return strides;
}

const int64_t *view_strides(const struct view *view, int64_t *dense) {
    return view->strides ? view->strides : row_major(view, dense);
}

static struct tensor tensor_of(const struct view *view) {
    int64_t dense[MAX_RANK];
    return tensor_wrap(view->dtype, view->rank, view->shape, view_strides(view, dense), view->data);
}

void view_copy(const struct view *from, const struct view *to) {
    struct tensor source = tensor_of(from), target = tensor_of(to);
    size_t bytes = (size_t)dtype_table[to->dtype].bits / 8;
    if (bytes > 0 && tensor_is_dense(&source) && tensor_is_dense(&target))
        memcpy(to->data, from->data, (size_t)tensor_elements(&target) * bytes);
    else
        tensor_copy(&source, &target, 1);
}

struct tensor *tensors_of(struct context *context, const struct view *views, int count) {
    struct tensor *tensors = NEW(context, struct tensor, count);
    for (int i = 0; i < count; i++)
        tensors[i] = tensor_of(&views[i]);
    return tensors;
}

// ---- The symbols in a dim -----------------------------------------------------------------------

static bool is_unbound(int symbol, void *symbols) {
    return ((const int64_t *)symbols)[symbol] == UNBOUND;
}

static bool is_same(int symbol, void *other) {
    return symbol == *(int *)other;
}

static bool mark(int symbol, void *marks) {
    ((bool *)marks)[symbol] = true;
    return false;
}

static void mark_attribute(const struct attribute *attribute, bool *marks) {
    if (attribute->kind == ATTRIBUTE_DIM)
        dim_find_symbol(attribute->dim, mark, marks);
    for (size_t i = 0; attribute->kind == ATTRIBUTE_LIST && i < attribute->count; i++)
        mark_attribute(attribute->items[i], marks);
}

static void mark_node(const struct node *node, bool *marks) {
    for (int i = 0; i < OP_MAX_ATTRIBUTES && node->attributes[i]; i++)
        mark_attribute(node->attributes[i], marks);
}

const bool *needed_symbols(struct context *context, const struct graph *graph) {
    bool *marks = NEW(context, bool, graph->symbols.count);
    if (graph->symbols.count == 0)
        return marks;
    node_list order = graph_order(context, graph);
    for (int i = 0; i < order.count; i++)
        mark_node(order.items[i], marks);
    for (int i = 0; i < graph->requirements.count; i++)
        dim_find_symbol(graph->requirements.items[i], mark, marks);
    return marks;
}

const bool *stride_symbols(struct context *context, const struct graph *graph) {
    bool *marks = NEW(context, bool, graph->symbols.count);
    for (int i = 0; i < port_count(graph); i++) {
        const struct port *port = graph_port(graph, i);
        for (int axis = 0; port->strides && axis < port->node->rank; axis++)
            dim_find_symbol(port->strides[axis], mark, marks);
    }
    return marks;
}

bool bound_value(const struct dim *dim, const int64_t *symbols, int64_t *value) {
    *value = dim_is_constant(dim) ? dim->constant : UNBOUND;
    return dim_is_constant(dim) || dim_find_symbol(dim, is_unbound, (void *)symbols) >= 0 ||
           dim_evaluate(dim, symbols, value);
}

static bool is_linear_in(const struct dim *dim, int symbol) {
    for (int t = 0; t < dim->term_count; t++) {
        int power = 0;
        for (int f = 0; f < dim->terms[t].degree; f++) {
            const struct atom *atom = dim->terms[t].factors[f];
            if (atom->kind == ATOM_SYMBOL)
                power += atom->symbol == symbol;
            else if (dim_find_symbol(atom->left, is_same, &symbol) >= 0 ||
                     dim_find_symbol(atom->right, is_same, &symbol) >= 0)
                return false;
        }
        if (power > 1)
            return false;
    }
    return true;
}

enum solution {
    HOLDS,
    SOLVED, // by binding a symbol
    OPEN,   // no one value follows yet
    IMPOSSIBLE,
};

static enum solution solve_for(const struct dim *dim, int64_t wanted, int64_t *symbols,
                               int symbol) {
    int64_t base = 0, slope = 0;
    symbols[symbol] = 0;
    bool known = bound_value(dim, symbols, &base) && base != UNBOUND;
    symbols[symbol] = 1;
    known = known && dim_evaluate(dim, symbols, &slope);
    symbols[symbol] = UNBOUND;
    if (!known || __builtin_sub_overflow(slope, base, &slope))
        return OPEN;
    if (slope == 0)
        return wanted == base ? OPEN : IMPOSSIBLE;
    if (__builtin_sub_overflow(wanted, base, &wanted) || wanted == INT64_MIN ||
        wanted % slope != 0 || wanted / slope < 0)
        return IMPOSSIBLE;
    symbols[symbol] = wanted / slope;
    return SOLVED;
}

static enum solution solve(const struct dim *dim, int64_t wanted, int64_t *symbols) {
    int64_t value = dim->constant;
    int symbol = dim_is_constant(dim) ? -1 : dim_find_symbol(dim, is_unbound, symbols);
    if (symbol >= 0)
        return is_linear_in(dim, symbol) ? solve_for(dim, wanted, symbols, symbol) : OPEN;
    bool fits = dim_is_constant(dim) || dim_evaluate(dim, symbols, &value);
    return fits && value == wanted ? HOLDS : IMPOSSIBLE;
}

// ---- Errors -------------------------------------------------------------------------------------

// Such as " with B = 2, S = 5", for the bound symbols in `dims`.
static const char *values_text(struct context *context, const struct graph *graph,
                               const struct dim *const *dims, int count, const int64_t *symbols) {
    bool *marks = NEW(context, bool, graph->symbols.count);
    for (int i = 0; i < count; i++)
        dim_find_symbol(dims[i], mark, marks);
    struct text text = {0};
    for (int i = 0; i < graph->symbols.count; i++)
        if (marks[i] && symbols[i] != UNBOUND)
            append(context, &text, "%s%s = %lld", text.length ? ", " : " with ",
                   graph->symbols.items[i], (long long)symbols[i]);
    return text_string(&text);
}

static bool refuse_tensor(struct context *context, const struct binding_site *site, int i) {
    const struct view *view = site_view(site, i);
    const struct node *node = graph_port(site->graph, i)->node;
    struct text given = {0};
    if ((unsigned)view->dtype >= DTYPE_COUNT) {
        append(context, &given, "has the unknown dtype %d", (int)view->dtype);
    } else if (view->rank < 0 || view->rank > MAX_RANK || (view->rank > 0 && !view->shape)) {
        append(context, &given, "has rank %d%s", view->rank, view->shape ? "" : " and no shape");
    } else {
        append(context, &given, "is %s[", dtype_table[view->dtype].name);
        for (int axis = 0; axis < view->rank; axis++)
            append(context, &given, "%s%lld", axis ? ", " : "", (long long)view->shape[axis]);
        append(context, &given, "]");
    }
    return fail(context, FAILURE_INVALID, "%s %s; expected %s%s",
                port_label(context, site->graph, i), given.bytes,
                type_text(context, site->graph, node),
                values_text(context, site->graph, node->shape, node->rank, site->symbols));
}

// ---- Binding ------------------------------------------------------------------------------------

bool bind_given(struct context *context, const struct graph *graph, const int64_t *given,
                int64_t *symbols) {
    for (int i = 0; i < graph->symbols.count; i++) {
        symbols[i] = given ? given[i] : UNBOUND;
        if (symbols[i] < 0 && symbols[i] != UNBOUND)
            return fail(context, FAILURE_INVALID, "the dimension %s is %lld; expected 0 or more",
                        graph->symbols.items[i], (long long)symbols[i]);
    }
    return true;
}

static bool check_form(struct context *context, const struct binding_site *site, int i) {
    const struct view *view = site_view(site, i);
    const struct node *node = graph_port(site->graph, i)->node;
    if (view->dtype != node->dtype || view->rank != node->rank || (view->rank > 0 && !view->shape))
        return refuse_tensor(context, site, i);
    int64_t bits = dtype_table[view->dtype].bits;
    bool overflows = false;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] < 0)
            return refuse_tensor(context, site, i);
        overflows |= __builtin_mul_overflow(bits, view->shape[axis], &bits);
    }
    if (overflows && !view_is_empty(view))
        return fail(context, FAILURE_LIMIT, "the size of %s overflows 64 bits",
                    port_label(context, site->graph, i));
    return true;
}

struct progress {
    bool solved, open;
};

static bool solve_shapes(struct context *context, const struct binding_site *site,
                         struct progress *progress) {
    for (int i = 0; i < site_count(site); i++) {
        const struct view *view = site_view(site, i);
        const struct dim *const *shape = graph_port(site->graph, i)->node->shape;
        for (int axis = 0; axis < view->rank; axis++) {
            enum solution solution = solve(shape[axis], view->shape[axis], site->symbols);
            if (solution == IMPOSSIBLE)
                return refuse_tensor(context, site, i);
            progress->solved |= solution == SOLVED;
            progress->open |= solution == OPEN;
        }
    }
    return true;
}

// Strides that cannot hold are no error: they call for another variant.
static void solve_strides(const struct binding_site *site, struct progress *progress) {
    for (int i = 0; i < site_count(site); i++) {
        const struct view *view = site_view(site, i);
        const struct port *port = graph_port(site->graph, i);
        if (!port->strides || view->rank < 0 || view_is_empty(view))
            continue;
        int64_t dense[MAX_RANK];
        const int64_t *strides = view_strides(view, dense);
        for (int axis = 0; axis < view->rank; axis++) {
            if (view->shape[axis] == 1)
                continue;
            enum solution solution = solve(port->strides[axis], strides[axis], site->symbols);
            progress->solved |= solution == SOLVED;
            progress->open |= solution == OPEN;
        }
    }
}

bool bind_tensors(struct context *context, const struct binding_site *site, bool partial) {
    for (int i = 0; i < site_count(site); i++)
        if (!(partial && site_view(site, i)->rank == -1) && !check_form(context, site, i))
            return false;
    for (;;) {
        struct progress progress = {0};
        if (!solve_shapes(context, site, &progress))
            return false;
        if (site->graph->symbols.count > 0 && !(progress.solved && progress.open))
            solve_strides(site, &progress);
        if (!(progress.solved && progress.open))
            return true;
    }
}

// A requirement does not remember its op. Building the graph again with the sizes filled in finds
// that op, and its error has the place and the shapes. Gives "" if no op objects.
static const char *objection(struct context *context, const struct graph *graph,
                             const int64_t *symbols) {
    const struct dim **sizes = NEW(context, const struct dim *, graph->symbols.count);
    for (int i = 0; i < graph->symbols.count; i++)
        sizes[i] =
            symbols[i] == UNBOUND ? dim_symbol(context, i) : dim_constant(context, symbols[i]);
    struct graph ops = *graph;
    ops.requirements.count = 0;
    if (failed(context) || graph_clone(context, &ops, sizes))
        return "";
    const char *cause = formatted(context, "%s; ", context->message);
    context_recover(context);
    return cause;
}

bool bind_check(struct context *context, const struct graph *graph, const int64_t *symbols) {
    for (int i = 0; i < graph->requirements.count; i++) {
        const struct dim *dim = graph->requirements.items[i];
        int64_t value = 0;
        bool fits = bound_value(dim, symbols, &value);
        if (!fits || (value < 0 && value != UNBOUND))
            return fail(context, fits ? FAILURE_INVALID : FAILURE_LIMIT,
                        "%sthe graph needs %s >= 0, which %s%s", objection(context, graph, symbols),
                        dim_text(context, dim, graph->symbols.items),
                        fits ? "is false" : "overflows 64 bits",
                        values_text(context, graph, &dim, 1, symbols));
    }
    return true;
}

bool bind_finish(struct context *context, const struct graph *graph, const bool *needed,
                 int64_t *symbols) {
    for (int i = 0; i < graph->symbols.count; i++) {
        if (symbols[i] != UNBOUND)
            continue;
        if (needed[i])
            return fail(context, FAILURE_INVALID,
                        "no tensor fixes the dimension %s, so its value must be given",
                        graph->symbols.items[i]);
        symbols[i] = 0;
    }
    return bind_check(context, graph, symbols);
}

const int64_t *declared_strides(const struct port *port, const struct view *view,
                                const int64_t *symbols, int64_t *strides) {
    if (!port->strides)
        return row_major(view, strides);
    for (int axis = 0; axis < view->rank; axis++)
        if (!bound_value(port->strides[axis], symbols, &strides[axis]))
            strides[axis] = UNBOUND;
    return strides;
}

bool strides_are_declared(const struct binding_site *site) {
    for (int i = 0; i < site_count(site); i++) {
        const struct view *view = site_view(site, i);
        const struct port *port = graph_port(site->graph, i);
        if ((!view->strides && !port->strides) || view_is_empty(view))
            continue;
        int64_t dense[MAX_RANK], declared[MAX_RANK];
        const int64_t *strides = view_strides(view, dense);
        declared_strides(port, view, site->symbols, declared);
        for (int axis = 0; axis < view->rank; axis++)
            if (view->shape[axis] > 1 && strides[axis] != declared[axis])
                return false;
    }
    return true;
}
