// The tile IR as text. Everything that the emitter reads is here, and nothing is named by its id.
#include "codegen/bounds.h"
#include "codegen/tile.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// Longer expressions get a line of their own, which also keeps the text linear in their number.
enum {
    MAX_INLINE_LENGTH = 56,
    INDENT = 2
};

struct printer {
    struct context *context;
    const struct tile_kernel *kernel;
    struct text text;
    int depth;
    const char **spellings; // by id: a name, or the expression itself
    LIST(int) spelled;      // the ids that the current statement has spelled
    int variables, values;
};

static void indent(struct printer *printer) {
    append(printer->context, &printer->text, "%*s", printer->depth * INDENT, "");
}

#define LINE(printer, format, ...)                                                                 \
    (indent(printer), append((printer)->context, &(printer)->text, format "\n", __VA_ARGS__))

static const char *bounds_text(struct context *context, struct bounds bounds) {
    struct text text = {0};
    if (isfinite(bounds.low))
        append(context, &text, "%.0f", bounds.low);
    append(context, &text, "..");
    if (isfinite(bounds.high))
        append(context, &text, "%.0f", bounds.high);
    if (bounds.alignment > 1)
        append(context, &text, " by %" PRId64, bounds.alignment);
    return text_string(&text);
}

static const char *spell_dim(struct printer *printer, const struct dim *dim) {
    if (dim_is_constant(dim))
        return formatted(printer->context, "%" PRId64, dim->constant);
    return formatted(printer->context, "$%d", tile_scalar_slot(printer->kernel, dim));
}

static const char *spell_hint(struct printer *printer, const struct dim *dim) {
    return dim && dim_is_constant(dim) ? spell_dim(printer, dim) : "?";
}

static const char *spell_buffer(struct printer *printer, const struct buffer *buffer) {
    if (buffer->space == SPACE_ARGUMENT)
        return formatted(printer->context, "arg%d", buffer->argument);
    const char *own =
        formatted(printer->context, "%s.%s@%s", buffer->space == SPACE_SHARED ? "shared" : "local",
                  buffer->name, spell_dim(printer, buffer->offset));
    if (!buffer->shared)
        return own;
    return formatted(printer->context, "(%s if %s else %s)", spell_buffer(printer, buffer->shared),
                     spell_dim(printer, buffer->is_shared), own);
}

static const char *spell_literal(struct context *context, const struct expr *expr) {
    const char *type = dtype_table[expr->dtype].name;
    if (expr->dtype == DTYPE_BOOL)
        return expr->value.integer ? "true" : "false";
    if (!dtype_is(expr->dtype, FAMILY_FLOAT))
        return formatted(context, "%" PRId64 ":%s", expr->value.integer, type);
    if (isnan(expr->value.real))
        return formatted(context, "nan(%#" PRIx64 "):%s", (uint64_t)expr->value.integer, type);
    int digits = expr->dtype == DTYPE_F64 ? 17 : 9;
    return formatted(context, "%.*g:%s", digits, expr->value.real, type);
}

static const char *operand_text(const struct printer *printer, const struct expr *expr, int i) {
    return printer->spellings[expr->operands[i]->id];
}

static const char *spell_sum(struct printer *printer, const struct expr *expr) {
    struct text text = {0};
    for (int i = 0; i < expr->operand_count; i++) {
        append(printer->context, &text, "%s%s", i ? " + " : "", operand_text(printer, expr, i));
        if (!dim_equals(expr->coefficients[i], 1))
            append(printer->context, &text, "*%s", spell_dim(printer, expr->coefficients[i]));
    }
    if (expr->operand_count == 0 || !dim_equals(expr->dim, 0))
        append(printer->context, &text, "%s%s", expr->operand_count ? " + " : "",
               spell_dim(printer, expr->dim));
    return text_string(&text);
}

static const char *spell_apply(struct printer *printer, const struct expr *expr) {
    struct text text = {0};
    append(printer->context, &text, "%s(",
           expr->op == OP_CAST ? dtype_table[expr->dtype].name : op_table[expr->op].name);
    for (int i = 0; i < expr->operand_count; i++)
        append(printer->context, &text, "%s%s", i ? ", " : "", operand_text(printer, expr, i));
    append(printer->context, &text, ")");
    return text_string(&text);
}

static const char *spell_node(struct printer *printer, const struct expr *expr) {
    struct context *context = printer->context;
    switch (expr->kind) {
    case EXPR_LITERAL:
        return spell_literal(context, expr);
    case EXPR_SUM:
        return spell_sum(printer, expr);
    case EXPR_QUOTIENT:
        return formatted(context,
                         expr->operands[0]->kind == EXPR_SUM ? "((%s) // %s)" : "(%s // %s)",
                         operand_text(printer, expr, 0), spell_dim(printer, expr->dim));
    case EXPR_LOAD:
        return formatted(context, "%s[%s%s%s]:%s", spell_buffer(printer, expr->buffer),
                         operand_text(printer, expr, 0), expr->operand_count > 1 ? " if " : "",
                         expr->operand_count > 1 ? operand_text(printer, expr, 1) : "",
                         dtype_table[expr->dtype].name);
    case EXPR_APPLY:
        return spell_apply(printer, expr);
    case EXPR_VARIABLE:
        break;
    }
    return "unbound";
}

static const struct expr *unspelled_operand(const struct printer *printer,
                                            const struct expr *expr) {
    for (int i = 0; i < expr->operand_count; i++)
        if (!printer->spellings[expr->operands[i]->id])
            return expr->operands[i];
    return NULL;
}

// Prints the lines that `root` needs, and gives what to write for it.
static const char *spell(struct printer *printer, const struct expr *root) {
    expr_list stack = {0};
    if (!printer->spellings[root->id])
        PUSH(printer->context, stack, root);
    while (stack.count > 0) {
        const struct expr *expr = stack.items[stack.count - 1];
        const struct expr *operand = unspelled_operand(printer, expr);
        if (operand) {
            PUSH(printer->context, stack, operand);
            continue;
        }
        const char *spelling = spell_node(printer, expr);
        if (strlen(spelling) > MAX_INLINE_LENGTH) {
            LINE(printer, "%%%d = %s", printer->values, spelling);
            spelling = formatted(printer->context, "%%%d", printer->values++);
        }
        printer->spellings[expr->id] = spelling;
        PUSH(printer->context, printer->spelled, expr->id);
        stack.count--;
    }
    return printer->spellings[root->id];
}

// A name stands for a value within one statement, as a load may differ in the next.
static void forget_values(struct printer *printer) {
    while (printer->spelled.count > 0)
        printer->spellings[printer->spelled.items[--printer->spelled.count]] = NULL;
}

static const char *declare(struct printer *printer, const struct expr *variable) {
    struct context *context = printer->context;
    const char *name = formatted(context, "%s.%d", variable->name, printer->variables++);
    printer->spellings[variable->id] = name;
    double extent = bounds_of_dim(variable->dim).high;
    return isfinite(extent) ? formatted(context, "%s<%.0f", name, extent) : name;
}

static const char *spell_span(struct printer *printer, const struct span *span) {
    const char *begin = spell(printer, span->begin);
    const char *count = spell(printer, span->count);
    return formatted(printer->context, "%s from %s count %s", declare(printer, span->variable),
                     begin, count);
}

static void print_store(struct printer *printer, const struct store *store) {
    const char *value = spell(printer, store->value);
    const char *index = spell(printer, store->index);
    const char *guard = store->guard ? spell(printer, store->guard) : "";
    LINE(printer, "%s[%s%s%s] %s%s= %s", spell_buffer(printer, store->buffer), index,
         store->guard ? " if " : "", guard, store->spreads ? "spread " : "",
         store->combines ? op_table[store->combine].name : "", value);
}

static void print_map(struct printer *printer, const struct map *map) {
    const char *rows = spell_span(printer, &map->rows);
    const char *columns = spell_span(printer, &map->columns);
    struct text hints = {0};
    if (map->unroll)
        append(printer->context, &hints, ", unroll %d", map->unroll);
    if (map->prefetch_rows || map->prefetch_columns)
        append(printer->context, &hints, ", prefetch %d, %d", map->prefetch_rows,
               map->prefetch_columns);
    if (map->prefetches_pages)
        append(printer->context, &hints, ", prefetch pages");
    LINE(printer, "map %s, %s%s", rows, columns, text_string(&hints));
    printer->depth++;
    for (int i = 0; i < map->stores.count; i++)
        print_store(printer, &map->stores.items[i]);
    printer->depth--;
}

static void print_matrix(struct printer *printer, const char *role, const struct matrix *matrix) {
    printer->depth++;
    const char *index = spell(printer, matrix->index);
    LINE(printer, "%s %s[%s] strides %s, %s", role, spell_buffer(printer, matrix->buffer), index,
         spell_dim(printer, matrix->row_stride), spell_dim(printer, matrix->column_stride));
    printer->depth--;
}

static void print_panels(struct printer *printer, const char *role, const struct panels *panels) {
    struct context *context = printer->context;
    const char *table =
        panels->table ? formatted(context, " %s", spell_buffer(printer, panels->table)) : "";
    print_matrix(printer,
                 formatted(context, "%s %s%s, panels %s,", role,
                           format_text(context, &panels->format), table,
                           spell_dim(printer, panels->panel_stride)),
                 &panels->matrix);
}

static const char *spell_tile(struct printer *printer, struct register_tile tile) {
    return formatted(printer->context, "%s %dx%d", tile.instruction->name, tile.rows, tile.vectors);
}

static void print_mma(struct printer *printer, const struct mma *mma) {
    const char *rows = spell(printer, mma->rows);
    const char *columns = spell(printer, mma->columns);
    const char *depth = spell(printer, mma->depth);
    const char *accumulate = spell(printer, mma->accumulate);
    const char *ahead = mma->ahead.buffer ? spell(printer, mma->ahead.index) : NULL;
    LINE(printer, "mma %s%s%s rows %s of %s, columns %s of %s, depth %s of %s, accumulate %s",
         mma->is_ragged ? "ragged " : "", mma->prefetches_b ? "prefetching " : "",
         spell_tile(printer, mma->tile), rows, spell_hint(printer, mma->all_rows), columns,
         spell_hint(printer, mma->all_columns), depth, spell_hint(printer, mma->all_depth),
         accumulate);
    print_matrix(printer, "a", &mma->a);
    print_panels(printer, "b", &mma->b);
    print_matrix(printer, "c", &mma->c);
    for (int i = 0; i < MAX_UPCOMING && mma->upcoming[i].element_bytes; i++)
        print_matrix(
            printer,
            formatted(printer->context, "upcoming bytes %d,", mma->upcoming[i].element_bytes),
            &mma->upcoming[i].matrix);
    if (ahead)
        LINE(printer, "%*sahead bytes %d, panels %s, %s[%s]", INDENT, "", mma->ahead.row_bytes,
             spell_dim(printer, mma->ahead.panel_stride), spell_buffer(printer, mma->ahead.buffer),
             ahead);
}

static void print_unpack(struct printer *printer, const struct unpack *unpack) {
    const char *columns = spell(printer, unpack->columns);
    const char *depth = spell(printer, unpack->depth);
    LINE(printer, "unpack %s columns %s, depth %s", spell_tile(printer, unpack->tile), columns,
         depth);
    print_panels(printer, "from", &unpack->from);
    print_panels(printer, "to", &unpack->to);
}

static void print_transpose(struct printer *printer, const struct transpose *transpose) {
    const char *rows = spell(printer, transpose->rows);
    const char *columns = spell(printer, transpose->columns);
    LINE(printer, "transpose rows %s, columns %s, bytes %d", rows, columns,
         transpose->element_bytes);
    print_matrix(printer, "from", &transpose->from);
    print_matrix(printer, "to", &transpose->to);
}

static void print_scan(struct printer *printer, const struct scan *scan) {
    const char *rows = spell(printer, scan->rows);
    const char *columns = spell(printer, scan->columns);
    LINE(printer, "scan %s:%s rows %s, columns %s", op_table[scan->combine].name,
         dtype_table[scan->dtype].name, rows, columns);
    print_matrix(printer, "tile", &scan->tile);
}

static void print_body(struct printer *printer, const statement_list *body);

static void print_statement(struct printer *printer, const struct statement *statement) {
    const char *head = NULL;
    forget_values(printer);
    switch (statement->kind) {
    case STATEMENT_LOOP:
        head = spell_span(printer, &statement->loop);
        LINE(printer, "for %s", head);
        print_body(printer, &statement->body);
        break;
    case STATEMENT_IF:
        head = spell(printer, statement->condition);
        LINE(printer, "if %s", head);
        print_body(printer, &statement->body);
        if (statement->otherwise.count > 0)
            LINE(printer, "%s", "else");
        print_body(printer, &statement->otherwise);
        break;
    case STATEMENT_MAP:
        print_map(printer, &statement->map);
        break;
    case STATEMENT_MMA:
        print_mma(printer, &statement->mma);
        break;
    case STATEMENT_UNPACK:
        print_unpack(printer, &statement->unpack);
        break;
    case STATEMENT_SCAN:
        print_scan(printer, &statement->scan);
        break;
    case STATEMENT_TRANSPOSE:
        print_transpose(printer, &statement->transpose);
        break;
    }
}

static void print_body(struct printer *printer, const statement_list *body) {
    printer->depth++;
    for (int i = 0; i < body->count; i++)
        print_statement(printer, body->items[i]);
    printer->depth--;
}

static void print_scalar(struct printer *printer, int slot) {
    const struct dim **dims = printer->kernel->scalars.items;
    const char *bounds = bounds_text(printer->context, bounds_of_dim(dims[slot]));
    int64_t distance = 0;
    int base = 0;
    while (base < slot && !dim_distance(dims[slot], dims[base], &distance))
        base++;
    if (base < slot)
        LINE(printer, "$%d = $%d + %" PRId64 " in %s", slot, base, distance, bounds);
    else
        LINE(printer, "$%d in %s", slot, bounds);
}

const char *tile_text(struct context *context, const struct tile_kernel *kernel) {
    struct printer printer = {.context = context, .kernel = kernel};
    printer.spellings = NEW(context, const char *, kernel->pool.count);

    if (kernel->flushes_denormals)
        LINE(&printer, "%s", "flushes denormals");
    if (kernel->approximates_exp)
        LINE(&printer, "%s", "approximates exp");
    for (int i = 0; i < kernel->scalars.count; i++)
        print_scalar(&printer, i);
    const char *thread = declare(&printer, kernel->thread);
    for (int i = 0; i < kernel->phases.count; i++) {
        const struct phase *phase = kernel->phases.items[i];
        const char *task = declare(&printer, phase->task);
        const char *round = phase->round ? declare(&printer, phase->round) : NULL;
        LINE(&printer, "phase %d: %s on %s%s%s", i, task, thread, round ? " in " : "",
             round ? round : "");
        print_body(&printer, &phase->body);
    }
    return text_string(&printer.text);
}
