// Spelling dims as graph text does.
#include "ir/dim.h"

#include <inttypes.h>

static bool is_single_word(const struct dim *dim) {
    return dim_as_symbol(dim) >= 0 || (dim_is_constant(dim) && dim->constant >= 0);
}

static const char *operand_text(struct context *context, const struct dim *dim,
                                const struct dim_words *words) {
    const char *text = dim_text_in(context, dim, words);
    return is_single_word(dim) ? text : formatted(context, "(%s)", text);
}

static const char *atom_text(struct context *context, const struct atom *atom, bool alone,
                             const struct dim_words *words) {
    if (atom->kind == ATOM_SYMBOL)
        return words->symbols ? words->symbols[atom->symbol]
                              : formatted(context, "s%d", atom->symbol);
    if (atom->kind == ATOM_QUOTIENT)
        return formatted(context, "%s%s // %s%s", alone ? "" : "(",
                         operand_text(context, atom->left, words),
                         operand_text(context, atom->right, words), alone ? "" : ")");
    return formatted(context, "%s(%s, %s)", atom->kind == ATOM_MIN ? words->min : words->max,
                     dim_text_in(context, atom->left, words),
                     dim_text_in(context, atom->right, words));
}

static void append_term(struct context *context, struct text *text, struct term term,
                        const struct dim_words *words) {
    if (term.coefficient == INT64_MIN) { // whose size no literal can hold
        append_term(context, text, (struct term){-INT64_MAX, term.degree, term.factors}, words);
        term.coefficient = -1;
    }
    bool negative = term.coefficient < 0;
    int64_t size = negative ? -term.coefficient : term.coefficient;
    if (text->length)
        append(context, text, " %c ", negative ? '-' : '+');
    else if (negative)
        append(context, text, "-");
    if (size != 1 || term.degree == 0)
        append(context, text, "%" PRId64 "%s", size, term.degree ? "*" : "");
    bool alone = term.coefficient == 1 && term.degree == 1;
    for (int i = 0; i < term.degree; i++)
        append(context, text, "%s%s", i ? "*" : "",
               atom_text(context, term.factors[i], alone, words));
}

const char *dim_text_in(struct context *context, const struct dim *dim,
                        const struct dim_words *words) {
    struct text text = {0};
    for (int i = 0; i < dim->term_count; i++)
        append_term(context, &text, dim->terms[i], words);
    if (dim->constant != 0 || dim->term_count == 0)
        append_term(context, &text, (struct term){.coefficient = dim->constant}, words);
    return text.bytes;
}

const char *dim_text(struct context *context, const struct dim *dim, const char *const *names) {
    return dim_text_in(context, dim, &(struct dim_words){names, "min", "max"});
}
