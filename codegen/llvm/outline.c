// Outlines a loop of a long phase as a function. LLVM allocates registers for two short functions
// sooner than for a long one, and they can fall to different codegen units.
#include "codegen/llvm/emitter.h"

#include <stdlib.h>

enum {
    LONG_PHASE = 400, // in expressions
    POINTER_COUNT = 4
};

struct candidate {
    const struct statement *loop;
    int size;
};

// The loops that hold an mma. They make calls already, beside which one more costs nothing.
struct search {
    struct context *context;
    LIST(struct candidate) candidates;
    int mma_count;
};

// Gives the size of `body`.
static int find_candidates(struct search *search, statement_list body) {
    int total = 0;
    for (int i = 0; i < body.count; i++) {
        const struct statement *statement = body.items[i];
        expr_list roots = statement_exprs(search->context, statement);
        int earlier = search->mma_count;
        int size = exprs_below(search->context, roots.items, roots.count).count;
        size += find_candidates(search, statement->body);
        size += find_candidates(search, statement->otherwise);
        if (statement->kind == STATEMENT_LOOP && search->mma_count > earlier)
            PUSH(search->context, search->candidates, (struct candidate){statement, size});
        search->mma_count += statement->kind == STATEMENT_MMA;
        total += size;
    }
    return total;
}

const struct statement *choose_outlined(struct context *context, const struct phase *phase) {
    struct search search = {context};
    int half = find_candidates(&search, phase->body) / 2, nearest = half / 2;
    const struct statement *best = NULL;
    for (int i = 0; 2 * half >= LONG_PHASE && i < search.candidates.count; i++) {
        int distance = abs(search.candidates.items[i].size - half);
        if (distance < nearest) {
            nearest = distance;
            best = search.candidates.items[i].loop;
        }
    }
    return best;
}

void emit_outlined(struct emitter *emitter, const struct statement *loop) {
    struct code *code = emitter->code;
    struct emitter inner = *emitter;
    inner.outlined = NULL;
    inner.variables = NEW(code->context, ssa, emitter->kernel->pool.count);
    int count = POINTER_COUNT + emitter->bound.count;
    ssa *parameters = NEW(code->context, ssa, count), *arguments = NEW(code->context, ssa, count);
    const char *name = formatted(code->context, "loop_%d", loop->loop.variable->id);
    struct function outer = function_open(code, name, false, POINTER_COUNT, count, parameters);
    ssa function = code->function.value;

    ssa *pointers[POINTER_COUNT] = {&inner.arguments, &inner.scalars, &inner.shared, &inner.local};
    for (int i = 0; i < POINTER_COUNT; i++) {
        arguments[i] = *pointers[i];
        *pointers[i] = parameters[i];
    }
    for (int i = POINTER_COUNT; i < count; i++) {
        int id = emitter->bound.items[i - POINTER_COUNT]->id;
        arguments[i] = emitter->variables[id];
        inner.variables[id] = LLVMIsConstant(arguments[i]) ? arguments[i] : parameters[i];
    }
    emit_statement(&inner, loop);
    function_close(code, outer);
    function_call(code, function, arguments);
}
