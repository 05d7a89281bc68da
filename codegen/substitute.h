// Replacing parts of expressions.
#pragma once

#include "codegen/expr.h"

// Rebuilds `root` from its leaves up. `visit` is given each part and that part on its rebuilt
// operands, and gives what takes its place.
typedef const struct expr *(*expr_visitor)(const struct expr *original, const struct expr *rebuilt,
                                           void *data);
const struct expr *expr_transform(struct expr_pool *pool, const struct expr *root,
                                  expr_visitor visit, void *data);

const struct expr *expr_substitute(struct expr_pool *pool, const struct expr *root,
                                   const struct expr *part, const struct expr *replacement);

// `replacements` has an entry, or NULL, for each id up to that of `root`.
const struct expr *expr_replace(struct expr_pool *pool, const struct expr *root,
                                const struct expr *const *replacements);

// For each id in the pool, whether that expression is among `order` and has a marked part. `marks`
// is as long as the pool's count, and is updated in place.
void spread_marks(expr_list order, bool *marks);
// The same with `part` as the only mark.
bool *exprs_using(struct expr_pool *pool, expr_list order, const struct expr *part);
