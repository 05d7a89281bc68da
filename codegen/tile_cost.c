// Work is counted in vector operations, as if none waited for memory.
#include "codegen/tile_cost.h"

#include <math.h>

// A few seconds' worth.
#define MOST_STATEMENTS (INT64_C(1) << 24)

struct walk {
    struct context *context;
    const struct target *target;
    const int64_t *symbols;
    struct table dims, operations; // remembered by dim, and by map
    int64_t *variables;            // by id
    int64_t statements;
    double work;           // of the current task
    double total, longest; // the work of all threads, and of each round's longest
    int team;              // the threads that need scratch
    bool was_alone;
    struct tile_cost *cost;
};

static int64_t dim_value(struct walk *walk, const struct dim *dim) {
    if (dim_is_constant(dim))
        return dim->constant;
    void **slot = table_slot(walk->context, &walk->dims, &dim, sizeof(struct dim *));
    if (!*slot) {
        *slot = NEW(walk->context, int64_t, 1);
        if (!dim_evaluate(dim, walk->symbols, *slot))
            fail(walk->context, FAILURE_LIMIT, "a size overflows 64 bits with these dimensions");
    }
    return *(int64_t *)*slot;
}

static union scalar value_of(struct walk *walk, const struct expr *expr);

static int64_t integer_of(struct walk *walk, const struct expr *expr) {
    return value_of(walk, expr).integer;
}

static int64_t sum_value(struct walk *walk, const struct expr *sum) {
    uint64_t total = (uint64_t)dim_value(walk, sum->dim);
    for (int i = 0; i < sum->operand_count; i++)
        total += (uint64_t)integer_of(walk, sum->operands[i]) *
                 (uint64_t)dim_value(walk, sum->coefficients[i]);
    return (int64_t)total;
}

static union scalar applied_value(struct walk *walk, const struct expr *expr) {
    union scalar operands[OP_MAX_ELEMENTWISE_OPERANDS] = {0};
    for (int i = 0; i < expr->operand_count; i++)
        operands[i] = value_of(walk, expr->operands[i]);
    enum dtype dtype = expr->operands[expr->operand_count - 1]->dtype;
    return expr->op == OP_CAST ? scalar_cast(dtype, expr->dtype, operands[0])
                               : scalar_apply(expr->op, dtype, operands);
}

static union scalar value_of(struct walk *walk, const struct expr *expr) {
    switch (expr->kind) {
    case EXPR_LITERAL:
        return expr->value;
    case EXPR_VARIABLE:
        return (union scalar){.integer = walk->variables[expr->id]};
    case EXPR_SUM:
        return (union scalar){.integer = sum_value(walk, expr)};
    case EXPR_QUOTIENT:
        return (union scalar){
            .integer = dim_divide(integer_of(walk, expr->operands[0]), dim_value(walk, expr->dim))};
    case EXPR_APPLY:
        return applied_value(walk, expr);
    case EXPR_LOAD:
        break;
    }
    walk->cost->depends_on_data = true;
    return (union scalar){0};
}

static double count_of(struct walk *walk, const struct expr *count) {
    return fmax((double)integer_of(walk, count), 0);
}

// The loads, stores and arithmetic for each element, but for that on indices.
static int operations_of(struct walk *walk, const struct map *map) {
    void **slot = table_slot(walk->context, &walk->operations, &map, sizeof(struct map *));
    if (!*slot) {
        expr_list exprs = store_exprs(walk->context, map->stores);
        int count = map->stores.count;
        for (int i = 0; i < exprs.count; i++)
            count += exprs.items[i]->dtype != DTYPE_S64 && exprs.items[i]->kind != EXPR_LITERAL;
        *slot = duplicate(walk->context, &count, sizeof count);
    }
    return *(int *)*slot;
}

static void count_map(struct walk *walk, const struct map *map) {
    double rows = count_of(walk, map->rows.count), columns = count_of(walk, map->columns.count);
    walk->work += rows * ceil(columns / target_lanes(walk->target)) * operations_of(walk, map);
    for (int i = 0; i < map->stores.count; i++) {
        const struct store *store = &map->stores.items[i];
        if (store->buffer->is_packed && !store->combines)
            walk->cost->packed += rows * columns * dtype_table[store->value->dtype].bits / 8;
    }
}

static void count_mma(struct walk *walk, const struct mma *mma) {
    const struct format *format = &mma->b.format;
    double vectors = ceil(count_of(walk, mma->columns) / mma->tile.lanes);
    double steps = count_of(walk, mma->depth);
    if (format->kind != FORMAT_PLAIN) {
        vectors = ceil(vectors / mma->tile.vectors) * mma->tile.vectors;
        steps *= (double)codes_per_word(format) / mma->tile.instruction->depth;
    }
    walk->work += count_of(walk, mma->rows) * vectors * steps;
}

static void count_unpack(struct walk *walk, const struct unpack *unpack) {
    struct register_tile tile = unpack->tile;
    double panels = ceil(count_of(walk, unpack->columns) / tile_width(tile));
    double rows = count_of(walk, unpack->depth) * codes_per_word(&unpack->from.format) /
                  tile.instruction->depth;
    walk->work += panels * rows * tile.vectors * walk->target->tuning->copy_cost;
    walk->cost->decoded += panels * rows * row_bytes(&unpack->to.format, tile);
}

static void count_transpose(struct walk *walk, const struct transpose *transpose) {
    double elements = count_of(walk, transpose->rows) * count_of(walk, transpose->columns);
    walk->work += elements * walk->target->tuning->transpose_cost;
    if (transpose->to.buffer->is_packed)
        walk->cost->packed += elements * transpose->element_bytes;
}

static void count_scan(struct walk *walk, const struct scan *scan) {
    double lanes = target_lanes(walk->target);
    walk->work += count_of(walk, scan->rows) * ceil(count_of(walk, scan->columns) / lanes) * 2 *
                  (log2(lanes) + 2);
}

static bool take_step(struct walk *walk) {
    if (++walk->statements > MOST_STATEMENTS)
        fail(walk->context, FAILURE_LIMIT, "a kernel of this size takes too long to walk through");
    return !failed(walk->context) && !walk->cost->depends_on_data;
}

static void walk_body(struct walk *walk, statement_list body);

static void walk_loop(struct walk *walk, const struct statement *loop) {
    int64_t begin = integer_of(walk, loop->loop.begin), count = integer_of(walk, loop->loop.count);
    for (int64_t i = 0; i < count && take_step(walk); i++) {
        walk->variables[loop->loop.variable->id] = begin + i;
        walk_body(walk, loop->body);
    }
}

static void walk_body(struct walk *walk, statement_list body) {
    for (int i = 0; i < body.count && take_step(walk); i++) {
        const struct statement *statement = body.items[i];
        switch (statement->kind) {
        case STATEMENT_LOOP:
            walk_loop(walk, statement);
            break;
        case STATEMENT_IF:
            walk_body(walk, integer_of(walk, statement->condition) ? statement->body
                                                                   : statement->otherwise);
            break;
        case STATEMENT_MAP:
            count_map(walk, &statement->map);
            break;
        case STATEMENT_MMA:
            count_mma(walk, &statement->mma);
            break;
        case STATEMENT_UNPACK:
            count_unpack(walk, &statement->unpack);
            break;
        case STATEMENT_SCAN:
            count_scan(walk, &statement->scan);
            break;
        case STATEMENT_TRANSPOSE:
            count_transpose(walk, &statement->transpose);
            break;
        }
    }
}

struct worker {
    int64_t next, end; // what is left of its own range of tasks
    double work;
};

static int first_idle(const struct worker *workers, int threads) {
    int idle = 0;
    for (int i = 1; i < threads; i++)
        idle = workers[i].work < workers[idle].work ? i : idle;
    return idle;
}

// Hands out tasks as a run does: each thread has a range, and then helps with those after it. Gives
// the longest thread's work, and adds everyone's to `total`.
static double walk_phase(struct walk *walk, const struct phase *phase, int64_t tasks, int threads,
                         double *total) {
    struct worker *workers = NEW(walk->context, struct worker, threads);
    for (int i = 0; i < threads; i++) {
        workers[i].next = i ? workers[i - 1].end : 0;
        workers[i].end = workers[i].next + (tasks / threads) + (i < tasks % threads);
    }
    double longest = 0;
    for (int64_t done = 0; done < tasks && take_step(walk); done++) {
        int thread = first_idle(workers, threads), owner = thread;
        while (workers[owner].next == workers[owner].end)
            owner = (owner + 1) % threads;
        walk->variables[phase->task->id] = workers[owner].next++;
        walk->work = 0;
        walk_body(walk, phase->body);
        *total += walk->work;
        longest = fmax(longest, workers[thread].work += walk->work);
    }
    return longest;
}

// The team meets after a round that it shares, and before it unless it has just met.
static void count_round(struct walk *walk, const struct phase *phase, int threads) {
    int64_t tasks = dim_value(walk, phase->task_count);
    if (tasks <= 0)
        return;
    walk->longest += walk_phase(walk, phase, tasks, threads, &walk->total);
    walk->cost->tasks += tasks;
    bool is_alone = tasks == 1 || threads == 1;
    walk->cost->barriers += is_alone ? 0 : 1 + walk->was_alone;
    walk->team = is_alone ? walk->team : threads;
    walk->was_alone = is_alone;
}

bool tile_cost(struct context *context, const struct tile_kernel *kernel,
               const struct target *target, const int64_t *symbols, int threads,
               struct tile_cost *cost) {
    struct walk walk = {context,   target,
                        symbols,   .cost = cost,
                        .team = 1, .variables = NEW(context, int64_t, kernel->pool.count)};
    *cost = (struct tile_cost){0};
    for (int i = 0; i < kernel->phases.count; i++) {
        const struct phase *phase = kernel->phases.items[i];
        int64_t rounds = phase->rounds ? dim_value(&walk, phase->rounds) : 1;
        for (int64_t round = 0; round < rounds; round++) {
            if (phase->round)
                walk.variables[phase->round->id] = round;
            count_round(&walk, phase, threads);
        }
    }
    cost->scratch = (double)dim_value(&walk, kernel->shared_bytes) +
                    ((double)dim_value(&walk, kernel->local_bytes) * walk.team);
    cost->longest = walk.total > 0 ? walk.longest * threads / walk.total : 1;
    return !failed(context);
}
