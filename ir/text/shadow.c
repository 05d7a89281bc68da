// Finding rules and gradients that could never be used, because another always comes first.
#include "ir/text/link.h"

#include <string.h>

struct substitute {
    const char *name;
    const struct expression *part;
};

// What each variable of the more general pattern stands for in the other.
struct cover {
    struct substitute substitutes[TEXT_MAX_PATTERN];
    int count;
    int attempts; // left for trying both orders of operands
};

static bool same_head(const struct expression *a, const struct expression *b) {
    if (a->kind != b->kind || a->items.count != b->items.count || a->integer != b->integer)
        return false;
    return a->name && b->name ? strcmp(a->name, b->name) == 0 : a->name == b->name;
}

static bool same_expression(const struct expression *a, const struct expression *b) {
    if (!a || !b || !same_head(a, b))
        return a == b;
    for (int i = 0; i < a->items.count; i++)
        if (!same_expression(a->items.items[i], b->items.items[i]))
            return false;
    return true;
}

static bool has_names(const struct expression *expression) {
    for (int i = 0; expression && i < expression->items.count; i++)
        if (has_names(expression->items.items[i]))
            return true;
    return expression && expression->kind == EXPRESSION_NAME;
}

static bool covers(struct cover *cover, const struct expression *general,
                   const struct expression *special);

static bool covers_items(struct cover *cover, const struct expression *general,
                         const struct expression *special, bool swapped) {
    int count = cover->count;
    for (int i = 0; i < general->items.count; i++) {
        int j = swapped && i < 2 ? 1 - i : i;
        if (!covers(cover, general->items.items[i], special->items.items[j])) {
            cover->count = count;
            return false;
        }
    }
    return true;
}

// Whether `general` is known to match all that `special` does.
static bool covers(struct cover *cover, const struct expression *general,
                   const struct expression *special) {
    if (general && general->kind == EXPRESSION_NAME) {
        for (int i = 0; i < cover->count; i++)
            if (strcmp(cover->substitutes[i].name, general->name) == 0)
                return special && same_expression(cover->substitutes[i].part, special);
        if (cover->count == COUNT_OF(cover->substitutes))
            return false; // a gradient's arguments have no limit on their terms
        if (strcmp(general->name, "_") != 0)
            cover->substitutes[cover->count++] = (struct substitute){general->name, special};
        return true;
    }
    if (!general || !special || general->computed)
        return !has_names(general) && same_expression(general, special);
    if (general->kind == EXPRESSION_REGION || !same_head(general, special))
        return false;
    bool commutative = general->kind == EXPRESSION_CALL &&
                       general->callee->kind == CALLEE_PRIMITIVE &&
                       op_has(general->callee->op, TRAIT_COMMUTATIVE);
    return covers_items(cover, general, special, false) ||
           (commutative && cover->attempts-- > 0 && covers_items(cover, general, special, true));
}

static bool shadows(const struct expression *general, const struct expression *special) {
    if (!same_head(general, special))
        return false;
    struct cover cover;
    cover.count = 0;
    cover.attempts = TEXT_MAX_PATTERN;
    return covers(&cover, general, special);
}

static bool is_unconditional(const struct rule *rule) {
    for (int i = 0; i < rule->right.count; i++)
        if (rule->right.items[i].kind != SYNTAX_BIND)
            return false;
    return rule->left.count == 1;
}

static void reject_shadowed_rule(struct context *context, const struct library *library,
                                 int index) {
    const struct rule *rule = library->rules.items[index];
    for (int i = 0; i < index; i++) {
        const struct rule *earlier = library->rules.items[i];
        if ((rule->phases & ~earlier->phases) == 0 && is_unconditional(earlier) &&
            shadows(earlier->left.items[0].value, rule->left.items[0].value))
            reject_at(context, FAILURE_INVALID, rule->position,
                      "rule `%s` can never fire: `%s` at %s comes first and matches all that it "
                      "does",
                      rule->name, earlier->name, position_text(context, earlier->position));
    }
}

static void reject_shadowed_gradient(struct context *context, const struct library *library,
                                     int index) {
    const struct gradient *gradient = library->gradients.items[index];
    for (int i = 0; i < index; i++) {
        const struct gradient *earlier = library->gradients.items[i];
        if (shadows(earlier->call, gradient->call))
            reject_at(context, FAILURE_INVALID, gradient->position,
                      "this gradient can never be used: the one at %s comes first and fits all "
                      "that it does",
                      position_text(context, earlier->position));
    }
}

void reject_shadowed(struct context *context, const struct library *library) {
    for (int i = 0; i < library->rules.count; i++)
        reject_shadowed_rule(context, library, i);
    for (int i = 0; i < library->gradients.count; i++)
        reject_shadowed_gradient(context, library, i);
}
