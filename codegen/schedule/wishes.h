// A symbolic side of a product is scheduled as if it were long. Where it may turn out short, as the
// rows do when decoding, a schedule that knew would be several times as fast.
#pragma once

#include "codegen/schedule/lower.h"

// Wishes to know the symbols in `side`, for runs in which they are all small and the step is large.
void wish_to_know(struct lowering *lowering, const struct dim *side);
