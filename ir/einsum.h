// A contraction's spec, such as "mk,kn->mn", with numbers for its letters.
#pragma once

#include "ir/graph.h"

enum {
    EINSUM_RESULT = 2, // the part that follows the two operands
    EINSUM_PARTS = 3,
    EINSUM_LETTERS = 52,
    EINSUM_SPEC_SIZE = (size_t)EINSUM_PARTS * MAX_RANK + sizeof ",->"
};

struct einsum {
    int ranks[EINSUM_PARTS];
    int labels[EINSUM_PARTS][MAX_RANK];
    char letters[EINSUM_LETTERS + 1]; // what the parsed spec called each label
};

// Result axis i gets label i, and the others follow as they appear. False unless each part is a run
// of distinct letters.
bool einsum_parse(const char *spec, struct einsum *einsum);
// Spells label 0 as `a`, and so on. Each label is below EINSUM_LETTERS.
void einsum_spell(const struct einsum *einsum, char spec[EINSUM_SPEC_SIZE]);
bool einsum_part_has(const struct einsum *einsum, int part, int label);
