// Grouping steps of an operand's depth into the 32-bit words that dot products take.
#pragma once

#include "codegen/schedule/factor.h"

// The span of the words that hold a span of the depth, and the most that there can be.
struct span grouped_span(struct builder *builder, struct span depth, int grouping);
const struct dim *grouped_capacity(struct builder *builder, struct span depth, int grouping);

// Stages elements along the depth, where they form words as they lie: [across, depth].
struct matrix stage_words(struct builder *builder, enum mma_kind kind, struct factor factor);
// Stores the words of `word` by interleaving steps of the depth. `index` is that of the word.
void interleave(struct builder *builder, enum mma_kind kind, struct factor factor, struct span word,
                const struct buffer *buffer, const struct expr *index);
