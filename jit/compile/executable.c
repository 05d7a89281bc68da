#include "jit/compile/executable.h"

#include "jit/host/memory.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

// The block starts with this. Each array follows in turn, aligned.
struct header {
    int64_t input_count, output_count, symbol_count, warning_count;
#define ARRAY(type, name) int64_t name;
    EXECUTABLE_ARRAYS(ARRAY)
#undef ARRAY
};

static size_t aligned(size_t size) {
    return (size + HEAP_ALIGNMENT - 1) & ~(size_t)(HEAP_ALIGNMENT - 1);
}

static void put_array(char **cursor, const void *items, size_t size) {
    if (size > 0)
        memcpy(*cursor, items, size);
    *cursor += aligned(size);
}

struct bytes executable_write(struct context *context, const struct executable *executable) {
    struct header header = {.input_count = executable->input_count,
                            .output_count = executable->output_count,
                            .symbol_count = executable->symbol_count,
                            .warning_count = executable->warning_count};
    size_t size = aligned(sizeof header);
#define ARRAY(type, name)                                                                          \
    header.name = executable->name.count;                                                          \
    size += aligned((size_t)header.name * sizeof(type));
    EXECUTABLE_ARRAYS(ARRAY)
#undef ARRAY
    char *block = allocate_aligned(context, size), *cursor = block;
    put_array(&cursor, &header, sizeof header);
#define ARRAY(type, name)                                                                          \
    put_array(&cursor, executable->name.items, (size_t)header.name * sizeof(type));
    EXECUTABLE_ARRAYS(ARRAY)
#undef ARRAY
    return (struct bytes){block, size};
}

// Leaves `rest` with no data if the array does not fit.
static const void *take_array(struct bytes *rest, int64_t count, size_t size) {
    const char *items = rest->data;
    if (!items || (uint64_t)count > rest->size / size || aligned((size_t)count * size) > rest->size)
        return rest->data = NULL;
    rest->data += aligned((size_t)count * size);
    rest->size -= aligned((size_t)count * size);
    return items;
}

static bool below(int64_t index, int64_t count) {
    return index >= 0 && index < count;
}

static bool within(struct section section, int64_t count) {
    return below(section.first, count + 1) && below(section.count, count - section.first + 1);
}

static bool is_value(const struct executable *executable, int64_t value) {
    return below(value, executable_value_count(executable));
}

static bool is_string(const struct executable *executable, struct section text) {
    return within(text, executable->pool.count - 1) &&
           executable->pool.items[text.first + text.count] == '\0';
}

static bool valid_operations(const struct executable *executable, const struct operation *item) {
    int64_t earlier = executable->symbol_count + 1 + (item - executable->operations.items);
    return item->kind == OPERATION_CONSTANT ||
           (below(item->kind, OPERATION_COUNT) && below(item->left, earlier) &&
            below(item->right, earlier));
}

static bool valid_storages(const struct executable *executable,
                           const struct executable_storage *item) {
    switch (item->kind) {
    case STORAGE_INPUT:
        return below(item->source, executable->input_count);
    case STORAGE_OUTPUT:
        return below(item->source, executable->output_count);
    case STORAGE_EXTREME:
        return below(item->source, 2 * executable->checks.count);
    case STORAGE_CONSTANT:
        return within(item->data, executable->pool.count);
    case STORAGE_TEMPORARY:
    case STORAGE_PREPARED:
        return is_value(executable, item->source);
    default:
        return false;
    }
}

static bool valid_steps(const struct executable *executable, const struct executable_step *item) {
    return is_string(executable, item->name) &&
           within(item->arguments, executable->arguments.count) &&
           within(item->scalars, executable->numbers.count) &&
           within(item->task_counts, executable->numbers.count) &&
           within(item->rounds, executable->numbers.count) &&
           item->rounds.count == item->task_counts.count &&
           below(item->kernel, executable->kernels.count) &&
           below(item->shared, executable->storages.count) &&
           executable->storages.items[item->shared].kind == STORAGE_TEMPORARY &&
           is_value(executable, item->local_bytes) && is_value(executable, item->flops) &&
           is_value(executable, item->bytes);
}

static bool valid_kernels(const struct executable *executable,
                          const struct executable_kernel *item) {
    return within(item->key, executable->pool.count) &&
           within(item->archive, executable->pool.count);
}

static bool valid_rewrites(const struct executable *executable,
                           const struct executable_rewrite *item) {
    return is_string(executable, item->name) && below(item->firings, INT_MAX);
}

static bool valid_requirements(const struct executable *executable,
                               const struct executable_requirement *item) {
    return is_string(executable, item->text) && is_value(executable, item->value);
}

static bool valid_checks(const struct executable *executable, const struct executable_check *item) {
    return is_string(executable, item->op) && is_value(executable, item->low) &&
           is_value(executable, item->high);
}

static bool valid_in_place(const struct executable *executable,
                           const struct executable_in_place *item) {
    return below(item->output, executable->output_count) &&
           below(item->input, executable->input_count);
}

static bool valid_specializations(const struct executable *executable,
                                  const struct executable_specialization *item) {
    return below(item->symbol, executable->symbol_count) && is_value(executable, item->is_due);
}

static bool valid_arguments(const struct executable *executable, const int64_t *item) {
    return below(*item, executable->storages.count);
}

static bool valid_numbers(const struct executable *executable, const int64_t *item) {
    return is_value(executable, *item);
}

static bool valid_pool(const struct executable *executable, const char *item) {
    return executable && item;
}

bool executable_read(struct bytes block, struct executable *executable) {
    const struct header *header = take_array(&block, 1, sizeof *header);
    if (!header || !below(header->input_count, MAX_NODES) ||
        !below(header->output_count, MAX_NODES) || !below(header->symbol_count, MAX_NODES))
        return false;
    executable->input_count = header->input_count;
    executable->output_count = header->output_count;
    executable->symbol_count = header->symbol_count;
    executable->warning_count = header->warning_count;
#define ARRAY(type, name)                                                                          \
    executable->name.items = take_array(&block, header->name, sizeof(type));                       \
    executable->name.count = header->name;
    EXECUTABLE_ARRAYS(ARRAY)
#undef ARRAY
    bool valid = block.data && block.size == 0;
#define ARRAY(type, name)                                                                          \
    for (int64_t i = 0; valid && i < executable->name.count; i++)                                  \
        valid = valid_##name(executable, &executable->name.items[i]);
    EXECUTABLE_ARRAYS(ARRAY)
#undef ARRAY
    return valid;
}

static bool operate(int64_t kind, int64_t left, int64_t right, int64_t *result) {
    switch (kind) {
    case OPERATION_ADD:
        return !__builtin_add_overflow(left, right, result);
    case OPERATION_MULTIPLY:
        return !__builtin_mul_overflow(left, right, result);
    case OPERATION_QUOTIENT:
        if (right == -1)
            return !__builtin_sub_overflow(0, left, result);
        *result = right == 0 ? 0 : left / right - (left % right != 0 && (left < 0) != (right < 0));
        return true;
    default:
        *result = (left < right) == (kind == OPERATION_MIN) ? left : right;
        return true;
    }
}

bool executable_evaluate(const struct executable *executable, int64_t *values) {
    int64_t *results = values + executable->symbol_count + 1;
    for (int64_t i = 0; i < executable->operations.count; i++) {
        const struct operation *item = &executable->operations.items[i];
        if (item->kind == OPERATION_CONSTANT)
            results[i] = item->left;
        else if (!operate(item->kind, values[item->left], values[item->right], &results[i]))
            return false;
    }
    return true;
}

int executable_compare_in_place(const void *left, const void *right) {
    const struct executable_in_place *a = left, *b = right;
    return (int)(a->output != b->output ? a->output - b->output : a->input - b->input);
}

bool executable_allows_in_place(const struct executable *executable, int output, int input) {
    struct executable_in_place pair = {output, input};
    return bsearch(&pair, executable->in_place.items, (size_t)executable->in_place.count,
                   sizeof pair, executable_compare_in_place) != NULL;
}
