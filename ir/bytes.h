// Bytes that are someone else's, and their 128-bit digests.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct bytes {
    const char *data;
    size_t size;
};

bool bytes_equal(struct bytes a, struct bytes b);

struct digest {
    uint64_t low, high;
};

struct digest digest_of(struct bytes bytes);
