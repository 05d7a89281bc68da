// Grouping steps of an operand's depth into the 32-bit words that dot products take.
#pragma once

#include "codegen/schedule/factor.h"

// The span of the words that hold a span of the depth, and the most that there can be.
struct span grouped_span(struct builder *builder, struct span depth, int grouping);
const struct dim *grouped_capacity(struct builder *builder, struct span depth, int grouping);

// `word`, which may be NULL, with the low bits of an integer as its field number `position`. That
// is how words are made of what no store can write: 16-bit integers, and single nibbles among their
// lanes.
const struct expr *with_field(struct expr_pool *pool, const struct expr *word,
                              const struct expr *value, int position, int bits);

// Stores elements along the depth, where they form words as they lie: [across, depth].
void store_words(struct builder *builder, struct packing packing, struct factor factor,
                 struct matrix words);
// Stores the words of `word` by interleaving steps of the depth. `index` is that of the word.
void interleave(struct builder *builder, struct packing packing, struct factor factor,
                struct span word, const struct buffer *buffer, const struct expr *index);
