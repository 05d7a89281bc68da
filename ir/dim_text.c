#include "ir/dim.h"

#include <inttypes.h>

static bool is_single_word(const struct dim *dim) {
    return dim_as_symbol(dim) >= 0 || (dim_is_constant(dim) && dim->constant >= 0);
}

static const char *operand_text(struct context *context, const struct dim *dim,
                                const char *const *names) {
    const char *text = dim_text(context, dim, names);
    return is_single_word(dim) ? text : formatted(context, "(%s)", text);
}

static const char *atom_text(struct context *context, const struct atom *atom, bool alone,
                             const char *const *names) {
    if (atom->kind == ATOM_SYMBOL)
        return names ? names[atom->symbol] : formatted(context, "s%d", atom->symbol);
    if (atom->kind == ATOM_QUOTIENT)
        return formatted(context, "%s%s // %s%s", alone ? "" : "(",
                         operand_text(context, atom->left, names),
                         operand_text(context, atom->right, names), alone ? "" : ")");
    return formatted(context, "%s(%s, %s)", atom->kind == ATOM_MIN ? "min" : "max",
                     dim_text(context, atom->left, names), dim_text(context, atom->right, names));
}

static void append_term(struct context *context, struct text *text, struct term term,
                        const char *const *names) {
    bool negative = term.coefficient < 0;
    uint64_t size = negative ? 0 - (uint64_t)term.coefficient : (uint64_t)term.coefficient;
    if (text->length)
        append(context, text, " %c ", negative ? '-' : '+');
    else if (negative)
        append(context, text, "-");
    if (size != 1 || term.degree == 0)
        append(context, text, "%" PRIu64 "%s", size, term.degree ? "*" : "");
    bool alone = term.coefficient == 1 && term.degree == 1;
    for (int i = 0; i < term.degree; i++)
        append(context, text, "%s%s", i ? "*" : "",
               atom_text(context, term.factors[i], alone, names));
}

const char *dim_text(struct context *context, const struct dim *dim, const char *const *names) {
    struct text text = {0};
    for (int i = 0; i < dim->term_count; i++)
        append_term(context, &text, dim->terms[i], names);
    if (dim->constant != 0 || dim->term_count == 0)
        append_term(context, &text, (struct term){.coefficient = dim->constant}, names);
    return text.bytes;
}
