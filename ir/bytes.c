#include "ir/bytes.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

bool bytes_equal(struct bytes a, struct bytes b) {
    return a.size == b.size && (a.data == b.data || memcmp(a.data, b.data, a.size) == 0);
}

struct digest digest_of(struct bytes bytes) {
    XXH128_hash_t hash = XXH3_128bits(bytes.data, bytes.size);
    return (struct digest){hash.low64, hash.high64};
}
