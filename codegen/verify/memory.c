// Whose buffers are, and whether accesses stay inside them.
#include "codegen/bounds.h"
#include "codegen/verify/verifier.h"

#include <math.h>

static bool is_scratch_of(const struct tile_kernel *kernel, const struct buffer *buffer) {
    for (int i = 0; i < kernel->scratch.count; i++)
        if (kernel->scratch.items[i] == buffer)
            return true;
    return false;
}

void verify_buffer(struct verifier *verifier, const struct buffer *buffer) {
    const struct tile_kernel *kernel = verifier->kernel;
    if (!buffer || buffer->space == SPACE_ARGUMENT) {
        require_rule(verifier,
                     buffer && buffer->argument >= 0 && buffer->argument < kernel->argument_count,
                     "a buffer is not one of the kernel's arguments");
        return;
    }
    require_rule(verifier, is_scratch_of(kernel, buffer), "a buffer is not the kernel's scratch");
    require_rule(verifier,
                 !buffer->shared || (buffer->is_shared && buffer->shared->space == SPACE_SHARED &&
                                     is_scratch_of(kernel, buffer->shared)),
                 "what takes the place of local scratch is not the kernel's shared scratch");
}

void verify_write(struct verifier *verifier, const struct buffer *buffer) {
    verify_buffer(verifier, buffer);
    if (!failed(verifier->context) && buffer->space == SPACE_ARGUMENT)
        require_rule(verifier, !verifier->is_read_only[buffer->argument], "it writes to an input");
}

// An index is sure to fall to `least` and to rise to `most`, whenever its statement is reached.
// Either is infinite, in the harmless direction, where that is not known.
struct reach {
    double least, most;
};

static struct reach variable_reach(const struct verifier *verifier, const struct expr *variable) {
    const struct known *known = &verifier->known[variable->id];
    if (known->count <= 0)
        return (struct reach){fmax(bounds_of_dim(variable->dim).high - 1, 0), 0};
    double first = (double)known->first, last = first + (double)known->count - 1;
    return known->restrictions ? (struct reach){last, first} : (struct reach){first, last};
}

static struct reach reach_of(const struct verifier *verifier, const struct expr *index) {
    const struct reach unknown = {INFINITY, -INFINITY};
    if (index->kind == EXPR_VARIABLE)
        return variable_reach(verifier, index);
    if (index->kind != EXPR_SUM)
        return unknown;
    struct bounds start = bounds_of_dim(index->dim);
    struct reach sum = {start.high, start.low};
    for (int i = 0; i < index->operand_count; i++) {
        if (!dim_is_constant(index->coefficients[i]))
            return unknown;
        double scale = (double)index->coefficients[i]->constant;
        struct reach term = reach_of(verifier, index->operands[i]);
        sum.least += scale * (scale > 0 ? term.least : term.most);
        sum.most += scale * (scale > 0 ? term.most : term.least);
    }
    return sum;
}

void verify_reach(struct verifier *verifier, const struct buffer *buffer, const struct expr *index,
                  double beyond, int bits) {
    if (failed(verifier->context) || verifier->empty_spans || buffer->space == SPACE_ARGUMENT ||
        !dim_is_constant(buffer->bytes))
        return;
    // Where an extent is 0 the scratch for it is empty, and what would use it is never reached.
    double room = (double)buffer->bytes->constant * 8 / bits;
    struct reach reach = reach_of(verifier, index);
    if (room > 0 && (reach.least < 0 || reach.most + beyond >= room))
        require_rule(verifier, false,
                     formatted(verifier->context, "it reaches element %.0f of %s, which has %.0f",
                               reach.least < 0 ? reach.least : reach.most + beyond, buffer->name,
                               room));
}
