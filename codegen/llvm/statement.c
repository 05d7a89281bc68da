// A kernel's functions: its phases, loops and conditions.
#include "codegen/llvm/emitter.h"

ssa matrix_address(struct emitter *emitter, const struct matrix *matrix, LLVMTypeRef type) {
    ssa buffer = evaluate_buffer(emitter, matrix->buffer);
    return element_address(emitter->code, type, buffer, evaluate_expr(emitter, matrix->index));
}

void span_open(struct emitter *emitter, const struct span *span, struct loop *loop) {
    struct bounds count = facts_of(emitter, span->count)->bounds;
    loop->begin = evaluate_expr(emitter, span->begin);
    loop->end = ssa_add(emitter->code, loop->begin, evaluate_expr(emitter, span->count));
    loop->step = 1;
    loop->at_least_once |= count.low >= 1;
    loop->at_most_once = count.high <= 1;
    emitter->variables[span->variable->id] = loop_open(emitter->code, loop);
}

static void emit_body(struct emitter *emitter, const statement_list *body);

static void emit_loop(struct emitter *emitter, const struct statement *statement) {
    if (facts_of(emitter, statement->loop.count)->bounds.high < 1)
        return;
    struct loop loop = {0};
    span_open(emitter, &statement->loop, &loop);
    PUSH(emitter->code->context, emitter->bound, statement->loop.variable);
    emit_body(emitter, &statement->body);
    emitter->bound.count--;
    loop_close(emitter->code, &loop);
    emitter->variables[statement->loop.variable->id] = NULL;
}

static void emit_if(struct emitter *emitter, const struct statement *statement) {
    struct branch branch = {.condition = evaluate_expr(emitter, statement->condition)};
    branch_open(emitter->code, &branch);
    emit_body(emitter, &statement->body);
    if (statement->otherwise.count > 0) {
        branch_else(emitter->code, &branch, NULL);
        emit_body(emitter, &statement->otherwise);
    }
    branch_close(emitter->code, &branch, NULL);
}

void emit_statement(struct emitter *emitter, const struct statement *statement) {
    analyse_statement(emitter, statement);
    if (statement->kind != STATEMENT_MAP)
        evaluate_checkpoints(emitter, emitter->exprs);
    switch (statement->kind) {
    case STATEMENT_LOOP:
        emit_loop(emitter, statement);
        break;
    case STATEMENT_IF:
        emit_if(emitter, statement);
        break;
    case STATEMENT_MAP:
        emit_map(emitter, &statement->map);
        break;
    case STATEMENT_MMA:
        emit_mma(emitter, &statement->mma);
        break;
    case STATEMENT_UNPACK:
        emit_unpack(emitter, &statement->unpack);
        break;
    case STATEMENT_SCAN:
        emit_scan(emitter, &statement->scan);
        break;
    case STATEMENT_TRANSPOSE:
        emit_transpose(emitter, &statement->transpose);
        break;
    }
}

static void emit_body(struct emitter *emitter, const statement_list *body) {
    for (int i = 0; i < body->count; i++)
        if (body->items[i] == emitter->outlined)
            emit_outlined(emitter, body->items[i]);
        else
            emit_statement(emitter, body->items[i]);
}

// Those of a kernel_entry.
enum {
    ARGUMENTS,
    SCALARS,
    SHARED,
    LOCAL,
    PHASE,
    ROUND,
    TASK,
    THREAD,
    PARAMETER_COUNT
};

static void bind(struct emitter *emitter, const struct expr *variable, ssa value) {
    emitter->variables[variable->id] = value;
    PUSH(emitter->code->context, emitter->bound, variable);
}

static ssa emit_phase(struct code *code, const struct tile_kernel *kernel,
                      const struct phase *phase, const char *name, bool exported) {
    ssa parameters[PARAMETER_COUNT];
    struct function outer = function_open(code, name, exported, PHASE, PARAMETER_COUNT, parameters);
    ssa function = code->function.value;
    struct emitter emitter = {.code = code,
                              .kernel = kernel,
                              .arguments = parameters[ARGUMENTS],
                              .scalars = parameters[SCALARS],
                              .shared = parameters[SHARED],
                              .local = parameters[LOCAL],
                              .variables = NEW(code->context, ssa, kernel->pool.count),
                              .facts = NEW(code->context, struct facts, kernel->pool.count),
                              .outlined = choose_outlined(code->context, phase)};
    bind(&emitter, kernel->thread, parameters[THREAD]);
    bind(&emitter, phase->task, parameters[TASK]);
    if (phase->round)
        bind(&emitter, phase->round, parameters[ROUND]);
    emit_body(&emitter, &phase->body);
    function_close(code, outer);
    return function;
}

// Each phase is a function, so that phases can fall to different codegen units.
void emit_entry(struct code *code, const struct tile_kernel *kernel, const char *symbol) {
    if (kernel->phases.count == 1) {
        emit_phase(code, kernel, kernel->phases.items[0], symbol, true);
        return;
    }
    ssa parameters[PARAMETER_COUNT];
    struct function outer = function_open(code, symbol, true, PHASE, PARAMETER_COUNT, parameters);
    for (int i = 0; i < kernel->phases.count; i++) {
        const char *name = formatted(code->context, "phase_%d", i);
        ssa phase = emit_phase(code, kernel, kernel->phases.items[i], name, false);
        struct branch branch = {
            .condition = ssa_compare(code, LLVMIntEQ, parameters[PHASE], ssa_i64(code, i))};
        branch_open(code, &branch);
        function_call(code, phase, parameters);
        branch_close(code, &branch, NULL);
    }
    function_close(code, outer);
}
