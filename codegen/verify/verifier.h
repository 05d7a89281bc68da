// What the parts of the verifier share.
#pragma once

#include "codegen/tile.h"

// What is known of an expression, at the current statement.
struct known {
    const struct expr *expr; // once its types have been checked
    // Of a variable:
    bool is_bound;
    int64_t first, count; // the values that it takes, if they are constants; else a count of 0
    int restrictions;     // conditions and spans that may keep some of those from the statement
};

struct verifier {
    struct context *context;
    const struct tile_kernel *kernel;
    const char *name;
    const bool *is_read_only;
    struct known *known; // by id
    int phase, statements;
    int empty_spans;     // around the current statement, which is then never reached
    statement_list path; // to the current statement
};

// verify.c: fails unless `holds`, and gives that.
bool require_rule(struct verifier *verifier, bool holds, const char *rule);

// memory.c

void verify_buffer(struct verifier *verifier, const struct buffer *buffer);
void verify_write(struct verifier *verifier, const struct buffer *buffer);
// An access from `index` to `index + beyond`, in elements of that many bits.
void verify_reach(struct verifier *verifier, const struct buffer *buffer, const struct expr *index,
                  double beyond, int bits);

// statements.c: each takes expressions that are sound.

void verify_store(struct verifier *verifier, const struct map *map, const struct store *store,
                  expr_list exprs);
void verify_mma(struct verifier *verifier, const struct mma *mma);
void verify_unpack(struct verifier *verifier, const struct unpack *unpack);
void verify_transpose(struct verifier *verifier, const struct transpose *transpose);
void verify_scan(struct verifier *verifier, const struct scan *scan);

// Its value if it is a constant index, or else `otherwise`.
static inline int64_t constant_or(const struct expr *index, int64_t otherwise) {
    bool is_constant = index && index->kind == EXPR_SUM && index->operand_count == 0 &&
                       dim_is_constant(index->dim);
    return is_constant ? index->dim->constant : otherwise;
}
