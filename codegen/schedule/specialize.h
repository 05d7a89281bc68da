// A symbolic side of a product is scheduled as if it were long. Where it may turn out short, as the
// rows do when decoding, a schedule that knew would be several times as fast.
#pragma once

#include "codegen/schedule/lower.h"

// Offers a variant that knows the symbols in `side`, where they are small and the step is large.
void offer_specialization(struct lowering *lowering, const struct dim *side);
