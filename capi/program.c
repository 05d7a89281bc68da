// Asking a program about itself.
#include "capi/program.h"

#include "capi/bind.h"
#include "ir/node.h"

#include <string.h>

SAME_VALUE(UNBOUND, JIT_UNBOUND); // NOLINT(misc-redundant-expression)
SAME_VALUE(ROLE_STEP, JIT_ROLE_STEP);

void jit_program_release(jit_program *program) {
    program_release(program_of(program));
}

bool jit_program_ready(const jit_program *program) {
    return program && program_is_ready(program_of(program));
}

jit_status jit_program_wait(const jit_program *program) {
    REQUIRE(program);
    program_wait(program_of(program));
    return status_of(&program_of(program)->ending);
}

static void describe_compile(const struct program *program, jit_program_info *info) {
    info->kernel_count = program_kernel_count(program->compiled);
    info->rewrite_count = program->rewrites.count;
    info->rewrite_names = program->rewrites.names;
    info->rewrite_firings = program->rewrites.firings;
    info->origin = (jit_origin)program->outcome.origin;
    info->compile_ms = program->outcome.compile_ms;
    info->lookup_ms = program->outcome.lookup_ms;
    info->rewrite_ms = program->outcome.rewrite_ms;
    info->schedule_ms = program->outcome.schedule_ms;
    info->emit_ms = program->outcome.emit_ms;
    info->load_ms = program->outcome.load_ms;
}

jit_status jit_program_query(const jit_program *program, jit_program_info *info) {
    REQUIRE(program);
    REQUIRE(info);
    const struct graph *graph = program_of(program)->snapshot->graph;
    jit_program_info ours = {.input_count = graph->inputs.count,
                             .output_count = graph->outputs.count,
                             .symbol_count = graph->symbols.count,
                             .symbol_names = graph->symbols.items};
    if (program_is_ready(program_of(program)))
        describe_compile(program_of(program), &ours);
    return WRITE_SIZED(jit_program_info, info, &ours);
}

struct question {
    const struct graph *graph;
    const int64_t *given;
    int index;
    jit_port port;
    const jit_tensor *inputs;
    int input_count;
    int64_t *symbols;
};

static bool bound_values(const struct dim *const *dims, int count, const int64_t *symbols,
                         int64_t *values) {
    for (int i = 0; i < count; i++)
        if (!bound_value(dims[i], symbols, &values[i]))
            return false;
    return true;
}

// False if the tensor's size in bits overflows.
static bool set_dense_strides(jit_port *port) {
    int64_t stride = 1, bits = 0;
    for (int axis = port->rank - 1; axis >= 0; axis--) {
        port->strides[axis] = stride;
        if (stride == UNBOUND || port->shape[axis] == UNBOUND)
            stride = UNBOUND;
        else if (__builtin_mul_overflow(stride, port->shape[axis], &stride))
            return false;
    }
    return stride == UNBOUND || !__builtin_mul_overflow(stride, jit_dtype_bits(port->dtype), &bits);
}

static bool set_strides(const struct port *source, const int64_t *symbols, jit_port *port) {
    int64_t strides[MAX_RANK];
    if (!set_dense_strides(port))
        return false;
    if (!source->strides)
        return true;
    if (!bound_values(source->strides, port->rank, symbols, strides))
        return false;
    for (int axis = 0; axis < port->rank; axis++)
        if (strides[axis] == UNBOUND)
            return true;
    memcpy(port->strides, strides, (size_t)port->rank * sizeof *strides);
    return true;
}

static void describe_port(struct context *context, void *data) {
    struct question *question = data;
    const struct graph *graph = question->graph;
    int64_t *symbols = graph->symbols.count ? NEW(context, int64_t, graph->symbols.count) : NULL;
    if (!bind_given(context, graph, question->given, symbols) ||
        !bind_check(context, graph, symbols))
        return;
    const struct port *source = graph_port(graph, question->index);
    jit_port *port = &question->port;
    *port = (jit_port){.name = source->name,
                       .dtype = (jit_dtype)source->node->dtype,
                       .rank = source->node->rank,
                       .role = (jit_role)source->role,
                       .constant = source->constant,
                       .index_limit = JIT_UNBOUND,
                       .updates = updated_input(source)};
    if (source->limit)
        bound_values(&source->limit, 1, symbols, &port->index_limit);
    if (!bound_values(source->node->shape, port->rank, symbols, port->shape) ||
        !set_strides(source, symbols, port))
        fail(context, FAILURE_LIMIT, "the size of %s, %s, overflows 64 bits",
             port_label(context, graph, question->index), type_text(context, graph, source->node));
}

static jit_status query_port(const jit_program *program, bool output, int index,
                             const int64_t *symbols, jit_port *port) {
    const struct graph *graph = program_of(program)->snapshot->graph;
    int count = output ? graph->outputs.count : graph->inputs.count;
    if (index < 0 || index >= count)
        return refuse(JIT_ERROR_INVALID, "there is no %s %d; the graph has %d",
                      output ? "output" : "input", index, count);
    struct question question = {graph, symbols, output ? graph->inputs.count + index : index};
    jit_status status = run_guarded(describe_port, &question);
    return status == JIT_OK ? WRITE_SIZED(jit_port, port, &question.port) : status;
}

jit_status jit_program_input(const jit_program *program, int index, const int64_t *symbols,
                             jit_port *port) {
    REQUIRE(program);
    REQUIRE(port);
    return query_port(program, false, index, symbols, port);
}

jit_status jit_program_output(const jit_program *program, int index, const int64_t *symbols,
                              jit_port *port) {
    REQUIRE(program);
    REQUIRE(port);
    return query_port(program, true, index, symbols, port);
}

static jit_status find_port(const struct port *ports, int count, const char *kind, const char *name,
                            int *index) {
    for (int i = 0; i < count; i++) {
        if (strcmp(ports[i].name, name) == 0) {
            *index = i;
            return JIT_OK;
        }
    }
    return refuse(JIT_ERROR_INVALID, "the graph has no %s '%.200s'", kind, name);
}

jit_status jit_program_find_input(const jit_program *program, const char *name, int *index) {
    REQUIRE(program);
    REQUIRE(name);
    REQUIRE(index);
    const struct graph *graph = program_of(program)->snapshot->graph;
    return find_port(graph->inputs.items, graph->inputs.count, "input", name, index);
}

jit_status jit_program_find_output(const jit_program *program, const char *name, int *index) {
    REQUIRE(program);
    REQUIRE(name);
    REQUIRE(index);
    const struct graph *graph = program_of(program)->snapshot->graph;
    return find_port(graph->outputs.items, graph->outputs.count, "output", name, index);
}

static void bind_inputs(struct context *context, void *data) {
    const struct question *question = data;
    const struct graph *graph = question->graph;
    int count = graph->symbols.count;
    struct binding_site site = {graph, views_of(question->inputs), NULL,
                                count ? NEW(context, int64_t, count) : NULL};
    if (check_tensor_count(context, "input", question->inputs, question->input_count,
                           graph->inputs.count) &&
        bind_given(context, graph, question->symbols, site.symbols) &&
        bind_tensors(context, &site, true) && bind_check(context, graph, site.symbols) && count > 0)
        memcpy(question->symbols, site.symbols, (size_t)count * sizeof *site.symbols);
}

jit_status jit_program_bind(const jit_program *program, const jit_tensor *inputs, int input_count,
                            int64_t *symbols) {
    REQUIRE(program);
    const struct graph *graph = program_of(program)->snapshot->graph;
    if (graph->symbols.count > 0)
        REQUIRE(symbols);
    return run_guarded(bind_inputs,
                       &(struct question){graph, .inputs = inputs, .input_count = input_count,
                                          .symbols = symbols});
}
