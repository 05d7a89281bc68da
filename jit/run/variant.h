// Programs for runs that the declared graph would serve badly or not at all.
//
// A variant is the same graph with some symbols known, and with other strides. It keeps a stride of
// 1 or 0, which the code gains by knowing, and makes any other a symbol, so that one variant serves
// a whole kind of layout.
#pragma once

#include "jit/program.h"
#include "jit/run/binding.h"

enum stride_kind {
    STRIDE_DECLARED,
    STRIDE_ONE,
    STRIDE_ZERO,
    STRIDE_FORWARD,  // a new symbol
    STRIDE_BACKWARD, // a new symbol, negated, since symbols are never negative
};

struct variant {
    _Atomic(struct variant *) next;
    struct program *program;
    uint8_t *kinds;  // an enum stride_kind for each axis of each tensor
    uint8_t known[]; // for each symbol, its value or else 0
};

// The first of the program's variants that knows just those symbols and suits the bound tensors,
// which is compiled if there is none. A site with no outputs has the declared strides. NULL on an
// error.
const struct variant *variant_for(struct context *context, struct program *program,
                                  const struct binding_site *site, const uint8_t *known);
// The variant's symbols: those of `site`, and then the strides.
void variant_bind(const struct variant *variant, const struct binding_site *site, int64_t *symbols);

void variants_destroy(struct variant *first);
