#include "jit/run/variant.h"

#include "jit/host/memory.h"
#include "jit/host/process.h"

#include <string.h>

// One tensor's strides, as given and as declared.
struct strides {
    struct view view;
    bool empty;
    const int64_t *given;
    int64_t shape[MAX_RANK], dense[MAX_RANK], declared[MAX_RANK];
};

static void read_strides(const struct binding_site *site, int i, struct strides *strides) {
    const struct port *port = graph_port(site->graph, i);
    if (site->outputs) {
        strides->view = *site_view(site, i);
    } else {
        strides->view = (struct view){
            .rank = port->node->rank, .shape = strides->shape, .strides = strides->declared};
        for (int axis = 0; axis < port->node->rank; axis++)
            if (!bound_value(port->node->shape[axis], site->symbols, &strides->shape[axis]))
                strides->shape[axis] = 0;
    }
    strides->empty = view_is_empty(&strides->view);
    strides->given = view_strides(&strides->view, strides->dense);
    declared_strides(port, &strides->view, site->symbols, strides->declared);
}

static bool matters(const struct strides *strides, int axis) {
    return !strides->empty && strides->view.shape[axis] > 1;
}

static enum stride_kind kind_of(int64_t stride) {
    return stride == 1   ? STRIDE_ONE
           : stride == 0 ? STRIDE_ZERO
           : stride > 0  ? STRIDE_FORWARD
                         : STRIDE_BACKWARD;
}

static bool axis_suits(const struct strides *strides, int axis, enum stride_kind kind) {
    return !matters(strides, axis) ||
           (kind == STRIDE_DECLARED ? strides->given[axis] == strides->declared[axis]
                                    : kind == kind_of(strides->given[axis]));
}

static bool knows(const struct variant *variant, const struct binding_site *site,
                  const uint8_t *known) {
    return memcmp(variant->known, known, (size_t)site->graph->symbols.count) == 0;
}

static bool suits(const struct variant *variant, const struct binding_site *site,
                  const uint8_t *known) {
    if (!knows(variant, site, known))
        return false;
    const uint8_t *kind = variant->kinds;
    for (int i = 0; i < port_count(site->graph); i++) {
        struct strides strides;
        read_strides(site, i, &strides);
        for (int axis = 0; axis < strides.view.rank; axis++)
            if (!axis_suits(&strides, axis, *kind++))
                return false;
    }
    return true;
}

// An axis that the latest variant gave up as declared stays given up. Otherwise tensors that come
// in their declared layout only now and then would multiply the variants.
static void choose_kinds(const struct binding_site *site, const struct variant *latest,
                         uint8_t *kinds) {
    for (int i = 0, n = 0; i < port_count(site->graph); i++) {
        struct strides strides;
        read_strides(site, i, &strides);
        for (int axis = 0; axis < strides.view.rank; axis++, n++) {
            enum stride_kind before = latest ? latest->kinds[n] : STRIDE_DECLARED;
            kinds[n] = axis_suits(&strides, axis, before) ? before : kind_of(strides.given[axis]);
        }
    }
}

static const struct dim *new_symbol(struct graph *graph, int tensor, int axis) {
    int count = graph->symbols.count;
    const char *name = formatted(graph->context, "stride_%d_%d", tensor, axis);
    const struct dim *symbol = graph_symbol(graph, name);
    while (graph->symbols.count == count) {
        name = formatted(graph->context, "%s_", name);
        symbol = graph_symbol(graph, name);
    }
    return symbol;
}

static void apply_kinds(struct graph *graph, const uint8_t *kind) {
    struct context *context = graph->context;
    for (int i = 0; i < port_count(graph); i++) {
        struct port *port = graph_port(graph, i);
        const struct dim *const *declared = port_strides(context, port);
        const struct dim **strides = NEW(context, const struct dim *, port->node->rank);
        bool changed = false;
        for (int axis = 0; axis < port->node->rank; axis++, kind++) {
            changed |= *kind != STRIDE_DECLARED;
            if (*kind == STRIDE_DECLARED)
                strides[axis] = declared[axis];
            else if (*kind == STRIDE_ONE || *kind == STRIDE_ZERO)
                strides[axis] = dim_constant(context, *kind == STRIDE_ONE);
            else
                strides[axis] = dim_scale(context, new_symbol(graph, i, axis),
                                          *kind == STRIDE_FORWARD ? 1 : -1);
        }
        if (changed)
            port->strides = strides;
    }
}

void variant_bind(const struct variant *variant, const struct binding_site *site,
                  int64_t *symbols) {
    for (int i = 0; i < site->graph->symbols.count; i++)
        *symbols++ = site->symbols[i];
    const uint8_t *kind = variant->kinds;
    for (int i = 0; i < port_count(site->graph); i++) {
        struct strides strides;
        read_strides(site, i, &strides);
        for (int axis = 0; axis < strides.view.rank; axis++, kind++)
            if (*kind == STRIDE_FORWARD || *kind == STRIDE_BACKWARD)
                *symbols++ = matters(&strides, axis) ? __builtin_llabs(strides.given[axis]) : 0;
    }
}

static const struct dim **known_symbols(struct context *context, const struct graph *graph,
                                        const uint8_t *known) {
    const struct dim **symbols = NEW(context, const struct dim *, graph->symbols.count);
    for (int i = 0; i < graph->symbols.count; i++)
        symbols[i] = known[i] ? dim_constant(context, known[i]) : dim_symbol(context, i);
    return symbols;
}

struct making {
    struct context context;
    struct program *base;
    struct variant *variant;
    struct snapshot *snapshot;
};

static void compile_variant(void *data) {
    struct making *making = data;
    struct context *context = &making->context;
    double start = process_milliseconds();
    struct settings settings = making->base->settings;
    settings.background = settings.warns = false;
    log_message(&settings.logger, LOG_INFO,
                "a run has strides or short sides of a new kind, and needs a variant");
    const struct graph *declared = making->base->snapshot->graph;
    struct graph *graph =
        graph_clone(context, declared, known_symbols(context, declared, making->variant->known));
    if (!graph)
        return;
    apply_kinds(graph, making->variant->kinds);
    making->snapshot = failed(context) ? NULL : snapshot_take(context, graph);
    if (making->snapshot)
        making->variant->program =
            program_create(context, making->snapshot, making->base->cache, &settings, start);
}

static struct variant *variant_create(struct context *context, struct program *program,
                                      const struct binding_site *site, const uint8_t *known,
                                      const struct variant *latest) {
    size_t symbols = (size_t)site->graph->symbols.count, axes = 0;
    for (int i = 0; i < port_count(site->graph); i++)
        axes += (size_t)graph_port(site->graph, i)->node->rank;
    struct making making = {
        .base = program, .variant = heap_zeroed(context, sizeof(struct variant) + symbols + axes)};
    memcpy(making.variant->known, known, symbols);
    making.variant->kinds = making.variant->known + symbols;
    choose_kinds(site, latest, making.variant->kinds);
    bool made = work_within(context, &making.context, compile_variant, &making);
    snapshot_release(making.snapshot);
    context_release(&making.context);
    if (!made)
        variants_destroy(making.variant);
    return made ? making.variant : NULL;
}

// New variants go last, so the same tensors always find the same one, and give the same bits.
const struct variant *variant_for(struct context *context, struct program *program,
                                  const struct binding_site *site, const uint8_t *known) {
    _Atomic(struct variant *) *link = &program->variants;
    struct variant *made = NULL;
    for (struct variant *latest = NULL;; link = &(*link)->next) {
        struct variant *next = *link;
        if (!next && !made)
            made = variant_create(context, program, site, known, latest);
        if (!next && !made)
            return NULL;
        if (!next && atomic_compare_exchange_strong(link, &next, made))
            return made;
        if (suits(next, site, known)) {
            variants_destroy(made);
            return next;
        }
        if (knows(next, site, known))
            latest = next;
    }
}

void variants_destroy(struct variant *first) {
    while (first) {
        struct variant *variant = first;
        first = variant->next;
        program_release(variant->program);
        heap_free(variant);
    }
}
