// The checksum would stop every mutation, so the readers behind it are called whatever it says.
#include "ir/heap.h"
#include "jit/cache/entry.h"
#include "jit/compile/executable.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/cache_entry.h"

#include <string.h>

static void touch(const struct executable *executable, struct section section) {
    (void)digest_of(executable_bytes(executable, section));
}

// Follows every index that a run would.
static void walk(const struct executable *executable) {
    volatile int64_t sum = 0;
    int64_t *values = calloc((size_t)executable_value_count(executable), sizeof *values);
    for (int64_t i = 0; i <= executable->symbol_count; i++)
        values[i] = i + 2;
    (void)executable_evaluate(executable, values);
    for (int64_t i = 0; i < executable->steps.count; i++) {
        const struct executable_step *step = &executable->steps.items[i];
        sum ^= (int64_t)strlen(executable_bytes(executable, step->name).data);
        sum ^= values[step->local_bytes] ^ values[step->flops] ^ values[step->bytes];
        touch(executable, executable->kernels.items[step->kernel].archive);
        for (int64_t j = 0; j < step->arguments.count; j++) {
            int64_t storage = executable->arguments.items[step->arguments.first + j];
            sum ^= executable->storages.items[storage].kind;
        }
        for (int64_t j = 0; j < step->scalars.count; j++)
            sum ^= values[executable->numbers.items[step->scalars.first + j]];
        for (int64_t j = 0; j < step->task_counts.count; j++)
            sum ^= values[executable->numbers.items[step->task_counts.first + j]];
    }
    for (int64_t i = 0; i < executable->requirements.count; i++) {
        touch(executable, executable->requirements.items[i].text);
        sum ^= values[executable->requirements.items[i].value];
    }
    for (int64_t i = 0; i < executable->rewrites.count; i++)
        touch(executable, executable->rewrites.items[i].name);
    (void)executable_allows_in_place(executable, 0, 0);
    (void)sum;
    free(values);
}

static void read_value(struct bytes value) {
    void *block = NULL; // of the exact size, so that a read past it is seen
    if (!value.size || posix_memalign(&block, HEAP_ALIGNMENT, value.size) != 0)
        return;
    memcpy(block, value.data, value.size);
    struct executable executable;
    if (executable_read((struct bytes){block, value.size}, &executable))
        walk(&executable);
    free(block);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct bytes file = {(const char *)data, size};
    struct entry entry;
    if (exercise_cache_entry(data, size) && entry_read(file, &entry))
        read_value(entry.value);
    return 0;
}
