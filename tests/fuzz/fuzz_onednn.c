#include "tests/fuzz/fuzz.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!size || !memchr(data, '{', size))
        return -1; // graph text has a target of its own
    exercise_graph(NULL, (const char *)data, size);
    return 0;
}
