// Phases, scopes and types.
#include "codegen/verify.h"

#include "codegen/verify/verifier.h"

static const char *const statement_names[] = {
    [STATEMENT_LOOP] = "for",  [STATEMENT_IF] = "if",         [STATEMENT_MAP] = "map",
    [STATEMENT_MMA] = "mma",   [STATEMENT_UNPACK] = "unpack", [STATEMENT_TRANSPOSE] = "transpose",
    [STATEMENT_SCAN] = "scan",
};

// Such as ", statement 7 (for unit, if, mma)".
static const char *place_of(const struct verifier *verifier) {
    struct context *context = verifier->context;
    struct text path = {0};
    for (int i = 0; i < verifier->path.count; i++) {
        const struct statement *statement = verifier->path.items[i];
        append(context, &path, "%s%s", i ? ", " : "", statement_names[statement->kind]);
        if (statement->kind == STATEMENT_LOOP && statement->loop.variable &&
            statement->loop.variable->name)
            append(context, &path, " %s", statement->loop.variable->name);
    }
    return path.length ? formatted(context, ", statement %d (%s)", verifier->statements, path.bytes)
                       : "";
}

bool require_rule(struct verifier *verifier, bool holds, const char *rule) {
    if (!holds && !failed(verifier->context))
        fail(verifier->context, FAILURE_INTERNAL, "bad tile IR in %s, phase %d%s: %s",
             verifier->name, verifier->phase, place_of(verifier), rule);
    return holds;
}

// ---- Expressions --------------------------------------------------------------------------------

static bool has_type(const struct expr *expr, enum dtype dtype) {
    return expr && expr->dtype == dtype;
}

static bool operands_have_type(const struct expr *expr, int first, enum dtype dtype) {
    for (int i = first; i < expr->operand_count; i++)
        if (expr->operands[i]->dtype != dtype)
            return false;
    return true;
}

static bool is_sound_apply(const struct expr *expr) {
    if (op_table[expr->op].op_class != CLASS_ELEMENTWISE ||
        expr->operand_count != op_table[expr->op].operand_count)
        return false;
    if (expr->op == OP_CAST)
        return true;
    enum dtype dtype = expr->operands[expr->operand_count - 1]->dtype;
    bool selects = expr->op == OP_SELECT;
    return expr->dtype == op_result(expr->op, dtype) && operands_have_type(expr, selects, dtype) &&
           (!selects || has_type(expr->operands[0], DTYPE_BOOL));
}

static void verify_types(struct verifier *verifier, const struct expr *expr) {
    if (expr->kind == EXPR_LITERAL)
        require_rule(verifier, expr->dtype != DTYPE_S64, "an s64 constant is not a sum");
    else if (expr->kind == EXPR_LOAD)
        require_rule(verifier,
                     has_type(expr->operands[0], DTYPE_S64) &&
                         operands_have_type(expr, 1, DTYPE_BOOL),
                     "a load needs an s64 index and a bool guard");
    else if (expr->kind != EXPR_APPLY)
        require_rule(verifier, expr->dtype == DTYPE_S64 && operands_have_type(expr, 0, DTYPE_S64),
                     "index arithmetic is not on s64");
    else if (!is_sound_apply(expr))
        require_rule(verifier, false,
                     formatted(verifier->context, "the types of %s and its operands do not agree",
                               op_table[expr->op].name));
}

// NULL if it is not of the kernel's pool, as far as its id shows.
static struct known *known_of(struct verifier *verifier, const struct expr *expr) {
    struct known *known =
        expr->id < verifier->kernel->pool.count ? &verifier->known[expr->id] : NULL;
    if (!require_rule(verifier, known && (!known->expr || known->expr == expr),
                      "an expression belongs to another kernel"))
        return NULL;
    if (!known->expr)
        verify_types(verifier, expr);
    known->expr = expr;
    return known;
}

// Gives all that the roots are made of.
static expr_list verify_exprs(struct verifier *verifier, expr_list roots) {
    expr_list exprs = exprs_below(verifier->context, roots.items, roots.count);
    for (int i = 0; i < exprs.count && !failed(verifier->context); i++) {
        const struct expr *expr = exprs.items[i];
        const struct known *known = known_of(verifier, expr);
        if (known && expr->kind == EXPR_VARIABLE && !known->is_bound)
            require_rule(
                verifier, false,
                formatted(verifier->context, "the variable %s is not in scope", expr->name));
        if (expr->kind != EXPR_LOAD)
            continue;
        verify_buffer(verifier, expr->buffer);
        if (expr->operand_count == 1)
            verify_reach(verifier, expr->buffer, expr->operands[0], 0,
                         dtype_table[expr->dtype].bits);
    }
    return exprs;
}

// ---- Scopes -------------------------------------------------------------------------------------

static void restrict_variables(struct verifier *verifier, expr_list exprs, int change) {
    for (int i = 0; i < exprs.count; i++)
        verifier->known[exprs.items[i]->id].restrictions += change;
}

static bool bind_variable(struct verifier *verifier, const struct expr *variable, int64_t first,
                          int64_t count) {
    if (!require_rule(verifier, variable && variable->kind == EXPR_VARIABLE,
                      "what is bound is not a variable"))
        return false;
    struct known *known = known_of(verifier, variable);
    if (!known || !require_rule(verifier, !known->is_bound, "a variable is bound twice"))
        return false;
    *known = (struct known){variable, true, first, count};
    return require_rule(verifier,
                        count <= 0 || !dim_is_constant(variable->dim) ||
                            dim_equals(variable->dim, 0) ||
                            (first >= 0 && count <= variable->dim->constant - first),
                        "a span leaves its variable's extent");
}

// A variable with no values is bound only in tasks that no run has.
static bool is_empty(struct span span) {
    return constant_or(span.count, 1) <= 0 || dim_equals(span.variable->dim, 0);
}

// Gives what the span depends on, for leave_span().
static expr_list enter_span(struct verifier *verifier, struct span span) {
    const struct expr *ends[] = {span.begin, span.count};
    if (!has_type(span.begin, DTYPE_S64) || !has_type(span.count, DTYPE_S64)) {
        require_rule(verifier, false, "a span needs an s64 beginning and count");
        return (expr_list){0};
    }
    expr_list exprs = verify_exprs(verifier, (expr_list){ends, COUNT_OF(ends)});
    if (failed(verifier->context))
        return (expr_list){0};
    bool has_constant_begin = constant_or(span.begin, 0) == constant_or(span.begin, 1);
    bind_variable(verifier, span.variable, constant_or(span.begin, 0),
                  has_constant_begin ? constant_or(span.count, 0) : 0);
    if (failed(verifier->context))
        return (expr_list){0};
    restrict_variables(verifier, exprs, 1);
    verifier->empty_spans += is_empty(span);
    return exprs;
}

static void leave_span(struct verifier *verifier, struct span span, expr_list exprs) {
    if (failed(verifier->context))
        return;
    verifier->known[span.variable->id].is_bound = false;
    verifier->empty_spans -= is_empty(span);
    restrict_variables(verifier, exprs, -1);
}

// ---- Statements ---------------------------------------------------------------------------------

static void verify_body(struct verifier *verifier, statement_list body);

static void verify_loop(struct verifier *verifier, const struct statement *loop) {
    expr_list exprs = enter_span(verifier, loop->loop);
    verify_body(verifier, loop->body);
    leave_span(verifier, loop->loop, exprs);
}

static void verify_if(struct verifier *verifier, const struct statement *branch) {
    if (!require_rule(verifier, has_type(branch->condition, DTYPE_BOOL), "a condition is not bool"))
        return;
    expr_list exprs = verify_exprs(verifier, statement_exprs(verifier->context, branch));
    if (failed(verifier->context))
        return;
    restrict_variables(verifier, exprs, 1);
    verify_body(verifier, branch->body);
    verify_body(verifier, branch->otherwise);
    restrict_variables(verifier, exprs, -1);
}

static void verify_map(struct verifier *verifier, const struct map *map) {
    expr_list rows = enter_span(verifier, map->rows), columns = enter_span(verifier, map->columns);
    expr_list exprs = verify_exprs(verifier, store_roots(verifier->context, map->stores));
    for (int i = 0; i < map->stores.count && !failed(verifier->context); i++) {
        const struct store *store = &map->stores.items[i];
        if (require_rule(verifier,
                         store->value && has_type(store->index, DTYPE_S64) &&
                             (!store->guard || has_type(store->guard, DTYPE_BOOL)),
                         "a store needs a value, an s64 index and a bool guard"))
            verify_store(verifier, map, store, exprs);
    }
    leave_span(verifier, map->columns, columns);
    leave_span(verifier, map->rows, rows);
}

// A statement on whole tiles holds indices, but for an mma's `accumulate`.
static bool verify_indices(struct verifier *verifier, const struct statement *statement) {
    expr_list roots = statement_exprs(verifier->context, statement);
    int indices = roots.count - (statement->kind == STATEMENT_MMA);
    require_rule(verifier,
                 statement->kind != STATEMENT_MMA ||
                     has_type(statement->mma.accumulate, DTYPE_BOOL),
                 "`accumulate` is not bool");
    for (int i = 0; i < indices; i++)
        require_rule(verifier, has_type(roots.items[i], DTYPE_S64),
                     "an index or a count is not s64");
    verify_exprs(verifier, roots);
    return !failed(verifier->context);
}

static void verify_statement(struct verifier *verifier, const struct statement *statement) {
    bool branches = statement->kind == STATEMENT_IF;
    require_rule(verifier,
                 branches || (statement->otherwise.count == 0 &&
                              (statement->kind == STATEMENT_LOOP || statement->body.count == 0)),
                 "it has a body that is never run");
    switch (statement->kind) {
    case STATEMENT_LOOP:
        verify_loop(verifier, statement);
        break;
    case STATEMENT_IF:
        verify_if(verifier, statement);
        break;
    case STATEMENT_MAP:
        verify_map(verifier, &statement->map);
        break;
    case STATEMENT_MMA:
        if (verify_indices(verifier, statement))
            verify_mma(verifier, &statement->mma);
        break;
    case STATEMENT_UNPACK:
        if (verify_indices(verifier, statement))
            verify_unpack(verifier, &statement->unpack);
        break;
    case STATEMENT_SCAN:
        if (verify_indices(verifier, statement))
            verify_scan(verifier, &statement->scan);
        break;
    case STATEMENT_TRANSPOSE:
        if (verify_indices(verifier, statement))
            verify_transpose(verifier, &statement->transpose);
        break;
    }
}

static void verify_body(struct verifier *verifier, statement_list body) {
    for (int i = 0; i < body.count && !failed(verifier->context); i++) {
        PUSH(verifier->context, verifier->path, body.items[i]);
        verifier->statements++;
        verify_statement(verifier, body.items[i]);
        verifier->path.count--;
    }
}

static void verify_phase(struct verifier *verifier) {
    const struct phase *phase = verifier->kernel->phases.items[verifier->phase];
    const struct dim *tasks = phase->task_count;
    if (!require_rule(verifier, tasks, "it has no count of tasks") ||
        !require_rule(verifier, !phase->round || phase->round->dim == phase->rounds,
                      "its variable does not count its rounds") ||
        (phase->round && !bind_variable(verifier, phase->round, 0, 0)) ||
        !bind_variable(verifier, phase->task, 0, dim_is_constant(tasks) ? tasks->constant : 0))
        return;
    verifier->empty_spans = dim_equals(tasks, 0);
    verify_body(verifier, phase->body);
    verifier->known[phase->task->id].is_bound = false;
    if (phase->round)
        verifier->known[phase->round->id].is_bound = false;
}

bool tile_verify(struct context *context, const struct tile_kernel *kernel, const char *name,
                 const bool *is_read_only) {
    struct verifier verifier = {context, kernel, name, is_read_only,
                                NEW(context, struct known, kernel->pool.count)};
    require_rule(&verifier, kernel->flushes_denormals || !kernel->approximates_exp,
                 "it approximates exp, but does not flush denormals");
    bind_variable(&verifier, kernel->thread, 0, 0);
    for (; verifier.phase < kernel->phases.count && !failed(context); verifier.phase++)
        verify_phase(&verifier);
    return !failed(context);
}
