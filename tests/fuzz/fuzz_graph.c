#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    exercise_graph(NULL, (const char *)data, size);
    return 0;
}
