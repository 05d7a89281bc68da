#include "codegen/substitute.h"

const struct expr *expr_transform(struct expr_pool *pool, const struct expr *root,
                                  expr_visitor visit, void *data) {
    struct context *context = pool->context;
    expr_list order = exprs_below(context, &root, 1), operands = {0};
    const struct expr **images = NEW(context, const struct expr *, root->id + 1);
    for (int i = 0; i < order.count; i++) {
        const struct expr *expr = order.items[i];
        bool changed = false;
        operands.count = 0;
        for (int j = 0; j < expr->operand_count; j++) {
            PUSH(context, operands, images[expr->operands[j]->id]);
            changed |= operands.items[j] != expr->operands[j];
        }
        images[expr->id] =
            visit(expr, changed ? expr_rebuild(pool, expr, operands.items) : expr, data);
    }
    return images[root->id];
}

static const struct expr *look_up(const struct expr *original, const struct expr *rebuilt,
                                  void *data) {
    const struct expr *replacement = ((const struct expr **)data)[original->id];
    return replacement ? replacement : rebuilt;
}

const struct expr *expr_replace(struct expr_pool *pool, const struct expr *root,
                                const struct expr *const *replacements) {
    return expr_transform(pool, root, look_up, (void *)replacements);
}

const struct expr *expr_substitute(struct expr_pool *pool, const struct expr *root,
                                   const struct expr *part, const struct expr *replacement) {
    if (part->id > root->id)
        return root;
    const struct expr **replacements = NEW(pool->context, const struct expr *, root->id + 1);
    replacements[part->id] = replacement;
    return expr_replace(pool, root, replacements);
}

void spread_marks(expr_list order, bool *marks) {
    for (int i = 0; i < order.count; i++)
        for (int j = 0; j < order.items[i]->operand_count; j++)
            marks[order.items[i]->id] |= marks[order.items[i]->operands[j]->id];
}

bool *exprs_using(struct expr_pool *pool, expr_list order, const struct expr *part) {
    bool *marks = NEW(pool->context, bool, pool->count);
    marks[part->id] = true;
    spread_marks(order, marks);
    return marks;
}
