// Evaluates dims, which every run of a symbolic program does.
#include "ir/dim.h"

// A schedule's sizes mention the same atoms many times over, so the latest values are kept.
enum {
    MEMO_SLOTS = 64
};

struct evaluation {
    const int64_t *symbols;
    uint64_t filled; // a bit for each slot
    struct memo {
        const struct atom *atom;
        int64_t value;
    } slots[MEMO_SLOTS];
};

int64_t dim_divide(int64_t a, int64_t b) {
    if (b == 0 || b == -1)
        return (int64_t)((uint64_t)a * (uint64_t)b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static bool evaluate(struct evaluation *evaluation, const struct dim *dim, int64_t *value);

static bool evaluate_atom(struct evaluation *evaluation, const struct atom *atom, int64_t *value) {
    if (atom->kind == ATOM_SYMBOL) {
        *value = evaluation->symbols[atom->symbol];
        return true;
    }
    int slot = atom->serial % MEMO_SLOTS;
    if ((evaluation->filled >> slot & 1) && evaluation->slots[slot].atom == atom) {
        *value = evaluation->slots[slot].value;
        return true;
    }
    int64_t left = 0, right = 0;
    if (!evaluate(evaluation, atom->left, &left) || !evaluate(evaluation, atom->right, &right))
        return false;
    if (atom->kind == ATOM_QUOTIENT)
        *value = dim_divide(left, right);
    else
        *value = (left < right) == (atom->kind == ATOM_MIN) ? left : right;
    evaluation->filled |= (uint64_t)1 << slot;
    evaluation->slots[slot] = (struct memo){atom, *value};
    return true;
}

static bool evaluate(struct evaluation *evaluation, const struct dim *dim, int64_t *value) {
    int64_t sum = dim->constant;
    for (int i = 0; i < dim->term_count; i++) {
        int64_t product = dim->terms[i].coefficient;
        for (int j = 0; j < dim->terms[i].degree; j++) {
            int64_t factor = 0;
            if (!evaluate_atom(evaluation, dim->terms[i].factors[j], &factor) ||
                __builtin_mul_overflow(product, factor, &product))
                return false;
        }
        if (__builtin_add_overflow(sum, product, &sum))
            return false;
    }
    *value = sum;
    return true;
}

bool dim_evaluate(const struct dim *dim, const int64_t *symbols, int64_t *value) {
    struct evaluation evaluation; // not cleared: `filled` says which slots count
    evaluation.symbols = symbols;
    evaluation.filled = 0;
    return evaluate(&evaluation, dim, value);
}

int dim_find_symbol(const struct dim *dim, bool (*wanted)(int symbol, void *data), void *data) {
    for (int t = 0; t < dim->term_count; t++) {
        for (int f = 0; f < dim->terms[t].degree; f++) {
            const struct atom *atom = dim->terms[t].factors[f];
            if (atom->kind == ATOM_SYMBOL) {
                if (wanted(atom->symbol, data))
                    return atom->symbol;
                continue;
            }
            int found = dim_find_symbol(atom->left, wanted, data);
            if (found < 0)
                found = dim_find_symbol(atom->right, wanted, data);
            if (found >= 0)
                return found;
        }
    }
    return -1;
}
