#include "ir/safetensors.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum {
    LENGTH_BYTES = 8,
    MAX_HEADER_BYTES = 100000000, // the format's own limit
    CONVENTIONS_VERSION = 1,
};

static const char *const type_names[DTYPE_COUNT] = {
    [DTYPE_F64] = "F64",   [DTYPE_F32] = "F32",         [DTYPE_BF16] = "BF16",
    [DTYPE_F16] = "F16",   [DTYPE_F8_E4M3] = "F8_E4M3", [DTYPE_F8_E5M2] = "F8_E5M2",
    [DTYPE_S64] = "I64",   [DTYPE_U64] = "U64",         [DTYPE_S32] = "I32",
    [DTYPE_U32] = "U32",   [DTYPE_S8] = "I8",           [DTYPE_U8] = "U8",
    [DTYPE_BOOL] = "BOOL",
};

struct reader {
    struct context *context;
    json_t *root;
    size_t start, size; // of the tensors' bytes
    struct safetensors *header;
};

static _Noreturn void reject(const struct reader *reader, const struct stored_tensor *tensor,
                             const char *cause) {
    abandon(reader->context, FAILURE_INVALID, "tensor '%.200s' %s", tensor->name, cause);
}

static bool is_list_of_counts(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_integer(json_array_get(list, i)) ||
            json_integer_value(json_array_get(list, i)) < 0)
            return false;
    return json_is_array(list);
}

static void read_offsets(const struct reader *reader, const json_t *offsets,
                         struct stored_tensor *tensor) {
    size_t begin = (size_t)json_integer_value(json_array_get(offsets, 0));
    size_t end = (size_t)json_integer_value(json_array_get(offsets, 1));
    if (!is_list_of_counts(offsets) || json_array_size(offsets) != 2 || end < begin)
        reject(reader, tensor, "has bad \"data_offsets\"; expected a first byte and an end");
    if (end > reader->size)
        reject(
            reader, tensor,
            formatted(reader->context,
                      "ends at byte %zu of the data, which has only %zu; the file may be cut short",
                      end, reader->size));
    tensor->offset = reader->start + begin;
    tensor->size = end - begin;
}

static void read_shape(const struct reader *reader, const json_t *shape,
                       struct stored_tensor *tensor) {
    // An empty tensor's other extents must fit too, since its strides are made of them.
    int64_t bits = dtype_table[tensor->dtype].bits;
    bool is_empty = false;
    tensor->rank = (int)json_array_size(shape);
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t extent = tensor->shape[axis] =
            json_integer_value(json_array_get(shape, (size_t)axis));
        is_empty |= extent == 0;
        if (extent > 0 && __builtin_mul_overflow(bits, extent, &bits))
            reject(reader, tensor, "has a shape whose size overflows 64 bits");
    }
    size_t needed = is_empty ? 0 : (size_t)bits / 8;
    if (needed != tensor->size)
        reject(reader, tensor,
               formatted(reader->context, "has %zu bytes; expected %zu for its type and shape",
                         tensor->size, needed));
}

static const char *metadata(const struct reader *reader, const char *key) {
    return json_string_value(json_object_get(json_object_get(reader->root, "__metadata__"), key));
}

static void check_version(const struct reader *reader) {
    const char *version = metadata(reader, "gradfuse");
    if (version && strcmp(version, formatted(reader->context, "%d", CONVENTIONS_VERSION)) != 0)
        abandon(
            reader->context, FAILURE_UNSUPPORTED,
            "it was written in version %.20s of gradfuse's format; this release reads version %d",
            version, CONVENTIONS_VERSION);
}

// The format has no 4-bit integers. They are stored as bytes, and the metadata names their type.
static void read_packing(const struct reader *reader, struct stored_tensor *tensor) {
    const char *key = formatted(reader->context, "gradfuse.dtype.%s", tensor->name);
    const char *type = metadata(reader, key);
    if (!type)
        return;
    bool is_signed = strcmp(type, "s4") == 0;
    if (!is_signed && strcmp(type, "u4") != 0)
        reject(reader, tensor, "has a bad type in the metadata; expected \"s4\" or \"u4\"");
    if (tensor->dtype != DTYPE_U8 || tensor->rank == 0)
        reject(reader, tensor, "holds 4-bit values; expected it to be U8, with at least one axis");
    tensor->dtype = is_signed ? DTYPE_S4 : DTYPE_U4;
    tensor->shape[tensor->rank - 1] *= 2;
}

static struct stored_tensor read_tensor(const struct reader *reader, const char *name,
                                        const json_t *entry) {
    struct context *context = reader->context;
    struct stored_tensor tensor = {duplicate_text(context, name)};
    const char *type = json_string_value(json_object_get(entry, "dtype"));
    const json_t *shape = json_object_get(entry, "shape");
    if (!type)
        reject(reader, &tensor, "has no \"dtype\"; expected one such as \"F32\"");
    if (!is_list_of_counts(shape))
        reject(reader, &tensor, "has a bad \"shape\"; expected a list of whole numbers");
    read_offsets(reader, json_object_get(entry, "data_offsets"), &tensor);
    int dtype = 0;
    while (dtype < DTYPE_COUNT && (!type_names[dtype] || strcmp(type_names[dtype], type) != 0))
        dtype++;
    if (dtype == DTYPE_COUNT) {
        tensor.obstacle = formatted(context, "gradfuse has no type for %.40s", type);
    } else if (json_array_size(shape) > MAX_RANK) {
        tensor.obstacle = formatted(context, "its rank is over the limit of %d", MAX_RANK);
    } else {
        tensor.dtype = (enum dtype)dtype;
        read_shape(reader, shape, &tensor);
        read_packing(reader, &tensor);
    }
    return tensor;
}

static int compare_places(const void *left, const void *right) {
    const struct stored_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return a->size != b->size ? (a->size < b->size ? -1 : 1) : strcmp(a->name, b->name);
}

static void index_tensors(const struct reader *reader) {
    struct safetensors *header = reader->header;
    if (header->tensors.count > 0)
        qsort(header->tensors.items, (size_t)header->tensors.count, sizeof(struct stored_tensor),
              compare_places);
    size_t end = reader->start;
    for (int i = 0; i < header->tensors.count; i++) {
        struct stored_tensor *tensor = &header->tensors.items[i];
        if (tensor->offset != end)
            reject(reader, tensor,
                   formatted(reader->context,
                             "starts at byte %zu of the data; expected %zu, with no gap or overlap",
                             tensor->offset - reader->start, end - reader->start));
        end += tensor->size;
        *table_slot(reader->context, &header->by_name, tensor->name, strlen(tensor->name)) = tensor;
    }
    if (end - reader->start != reader->size)
        fail(reader->context, FAILURE_INVALID,
             "the tensors take %zu bytes, but the file has %zu for them", end - reader->start,
             reader->size);
}

static void read_tensors(void *data) {
    const struct reader *reader = data;
    if (!json_is_object(reader->root))
        abandon(reader->context, FAILURE_INVALID, "expected the header to be a JSON object");
    check_version(reader);
    for (void *at = json_object_iter(reader->root); at;
         at = json_object_iter_next(reader->root, at)) {
        const char *name = json_object_iter_key(at);
        if (strcmp(name, "__metadata__") != 0)
            PUSH(reader->context, reader->header->tensors,
                 read_tensor(reader, name, json_object_iter_value(at)));
    }
    index_tensors(reader);
}

bool read_safetensors(struct context *context, const char *file, size_t size,
                      struct safetensors *header) {
    if (size < LENGTH_BYTES)
        return fail(context, FAILURE_INVALID,
                    "it has %zu bytes; expected a .safetensors file, which has at least 8", size);
    uint64_t length = 0;
    for (int i = LENGTH_BYTES - 1; i >= 0; i--)
        length = length << 8 | (unsigned char)file[i];
    if (length > size - LENGTH_BYTES)
        return fail(context, FAILURE_INVALID,
                    "the header claims %llu bytes, but only %zu follow; the file is cut short, or "
                    "is no .safetensors file",
                    (unsigned long long)length, size - LENGTH_BYTES);
    if (length > MAX_HEADER_BYTES)
        return fail(context, FAILURE_LIMIT, "the header is over the limit of %d bytes",
                    MAX_HEADER_BYTES);
    json_error_t error = {0};
    struct reader reader = {context,
                            json_loadb(file + LENGTH_BYTES, length, JSON_REJECT_DUPLICATES, &error),
                            LENGTH_BYTES + length, size - LENGTH_BYTES - length, header};
    if (!reader.root && (!error.text[0] || json_error_code(&error) == json_error_out_of_memory))
        return fail(context, FAILURE_MEMORY, "out of memory for the header");
    if (!reader.root)
        return fail(context, FAILURE_INVALID, "the header is not JSON, at byte %d: %s",
                    LENGTH_BYTES + error.position, error.text);
    *header = (struct safetensors){0};
    bool done = context_guard(context, read_tensors, &reader);
    json_decref(reader.root);
    return done;
}
