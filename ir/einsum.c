#include "ir/einsum.h"

#include <string.h>

static const char alphabet[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
static const char *const separators[EINSUM_PARTS] = {",", "->", ""};

bool einsum_part_has(const struct einsum *einsum, int part, int label) {
    for (int axis = 0; axis < einsum->ranks[part]; axis++)
        if (einsum->labels[part][axis] == label)
            return true;
    return false;
}

static bool is_letter(char c) {
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

static bool label_part(struct einsum *einsum, int part, const char *letters) {
    for (; is_letter(*letters); letters++) {
        int label = 0;
        while (einsum->letters[label] && einsum->letters[label] != *letters)
            label++;
        if (einsum->ranks[part] == MAX_RANK || einsum_part_has(einsum, part, label))
            return false;
        einsum->letters[label] = *letters;
        einsum->labels[part][einsum->ranks[part]++] = label;
    }
    return true;
}

bool einsum_parse(const char *spec, struct einsum *einsum) {
    *einsum = (struct einsum){0};
    const char *starts[EINSUM_PARTS];
    for (int part = 0; part < EINSUM_PARTS; part++) {
        starts[part] = spec;
        while (is_letter(*spec))
            spec++;
        for (const char *separator = separators[part]; *separator; separator++)
            if (*spec++ != *separator)
                return false;
    }
    return !*spec && label_part(einsum, EINSUM_RESULT, starts[EINSUM_RESULT]) &&
           label_part(einsum, 0, starts[0]) && label_part(einsum, 1, starts[1]);
}

void einsum_spell(const struct einsum *einsum, char spec[EINSUM_SPEC_SIZE]) {
    for (int part = 0; part < EINSUM_PARTS; part++) {
        for (int axis = 0; axis < einsum->ranks[part]; axis++)
            *spec++ = alphabet[einsum->labels[part][axis]];
        spec = stpcpy(spec, separators[part]);
    }
}
