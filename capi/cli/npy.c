#include "capi/cli/npy.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MAGIC "\x93NUMPY"

enum {
    MAGIC_SIZE = 6,
    HEADER_ALIGNMENT = 64
};

static const bool BIG_ENDIAN_HOST = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;

struct npy_type {
    char kind;
    int item_size;
    jit_dtype dtype;
};

// Where a dtype stands twice, the first is the one to save.
static const struct npy_type types[] = {
    {'f', 8, JIT_F64},
    {'f', 4, JIT_F32},
    {'f', 2, JIT_F16},
    {'i', 8, JIT_S64},
    {'u', 8, JIT_U64},
    {'i', 4, JIT_S32},
    {'u', 4, JIT_U32},
    {'i', 2, JIT_S32},
    {'u', 2, JIT_U32},
    {'i', 1, JIT_S8},
    {'u', 1, JIT_U8},
    {'b', 1, JIT_BOOL},
    // As ml_dtypes saves its types. See npy_is_raw().
    {'f', 1, JIT_F8_E5M2},
    {'V', 2, JIT_BF16},
    {'V', 1, JIT_U8},
    {0},
};

static const struct npy_type *find_type(char kind, int item_size) {
    for (const struct npy_type *type = types; type->kind; type++) {
        if (type->kind == kind && type->item_size == item_size)
            return type;
    }
    return NULL;
}

// The header is a Python dict of strings, booleans and one tuple.
struct cursor {
    const char *at, *end;
    struct npy *array;
};

struct string {
    const char *start;
    int length;
};

__attribute__((format(printf, 2, 3))) static bool refuse(struct npy *array, const char *format,
                                                         ...) {
    if (array->error[0])
        return false;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(array->error, sizeof array->error, format, arguments);
    va_end(arguments);
    return false;
}

static void skip_space(struct cursor *cursor) {
    while (cursor->at < cursor->end && *cursor->at && strchr(" \t\r\n", *cursor->at))
        cursor->at++;
}

static bool accept(struct cursor *cursor, const char *word) {
    skip_space(cursor);
    size_t length = strlen(word);
    if ((size_t)(cursor->end - cursor->at) < length || memcmp(cursor->at, word, length) != 0)
        return false;
    cursor->at += length;
    return true;
}

static bool expect(struct cursor *cursor, const char *word) {
    return accept(cursor, word) || refuse(cursor->array, "damaged header: expected '%s'", word);
}

static bool parse_string(struct cursor *cursor, struct string *string) {
    if (!accept(cursor, "'") && !accept(cursor, "\""))
        return refuse(cursor->array, "damaged header: expected a string");
    const char *close = memchr(cursor->at, cursor->at[-1], (size_t)(cursor->end - cursor->at));
    if (!close)
        return refuse(cursor->array, "damaged header: a string does not end");
    *string = (struct string){cursor->at, (int)(close - cursor->at)};
    cursor->at = close + 1;
    return true;
}

static bool is(struct string string, const char *word) {
    return strlen(word) == (size_t)string.length && memcmp(string.start, word, strlen(word)) == 0;
}

static bool parse_type(struct cursor *cursor) {
    struct npy *array = cursor->array;
    if (accept(cursor, "["))
        return refuse(array, "it holds records; expected floats, integers or booleans");
    struct string name = {"", 0};
    if (!parse_string(cursor, &name))
        return false;
    bool has_order = name.length > 0 && name.start[0] && strchr("<>|=", name.start[0]);
    const char *code = name.start + has_order;
    if (name.length - has_order != 2 || !find_type(code[0], code[1] - '0'))
        return refuse(array,
                      "it holds type '%.*s'; expected floats, integers or booleans of at "
                      "most 64 bits",
                      name.length < 20 ? name.length : 20, name.start);
    array->kind = code[0];
    array->item_size = code[1] - '0';
    array->has_byte_order = has_order && name.start[0] != '|';
    array->swapped = name.start[0] == (BIG_ENDIAN_HOST ? '<' : '>');
    return true;
}

static bool parse_order(struct cursor *cursor) {
    cursor->array->fortran_order = accept(cursor, "True");
    return cursor->array->fortran_order || expect(cursor, "False");
}

static bool parse_extent(struct cursor *cursor, int64_t *extent) {
    skip_space(cursor);
    const char *start = cursor->at;
    for (*extent = 0; cursor->at < cursor->end && *cursor->at >= '0' && *cursor->at <= '9';
         cursor->at++) {
        if (__builtin_mul_overflow(*extent, 10, extent) ||
            __builtin_add_overflow(*extent, *cursor->at - '0', extent))
            return refuse(cursor->array, "an extent in its shape overflows");
    }
    if (cursor->at == start)
        return refuse(cursor->array, "damaged header: expected an extent of 0 or more");
    accept(cursor, "L"); // as Python 2 wrote long integers
    return true;
}

static bool parse_shape(struct cursor *cursor) {
    struct npy *array = cursor->array;
    if (!expect(cursor, "("))
        return false;
    for (array->rank = 0; !accept(cursor, ")");) {
        if (array->rank == JIT_MAX_RANK)
            return refuse(array, "its rank is above the limit of %d", JIT_MAX_RANK);
        if (!parse_extent(cursor, &array->shape[array->rank++]))
            return false;
        if (!accept(cursor, ","))
            return expect(cursor, ")");
    }
    return true;
}

static bool parse_dictionary(struct cursor *cursor) {
    static const struct {
        const char *key;
        bool (*parse)(struct cursor *cursor);
    } fields[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};
    enum {
        FIELD_COUNT = sizeof fields / sizeof fields[0]
    };

    unsigned seen = 0;
    for (int entry = 0; entry < FIELD_COUNT; entry++) {
        struct string key = {"", 0};
        if (!expect(cursor, entry ? "," : "{") || !parse_string(cursor, &key))
            return false;
        int field = 0;
        while (field < FIELD_COUNT && !is(key, fields[field].key))
            field++;
        if (field == FIELD_COUNT || (seen & 1U << field))
            return refuse(cursor->array,
                          "damaged header: expected descr, fortran_order and shape, once each");
        seen |= 1U << field;
        if (!expect(cursor, ":") || !fields[field].parse(cursor))
            return false;
    }
    accept(cursor, ",");
    return expect(cursor, "}");
}

static bool find_header(const char *bytes, size_t size, struct cursor *cursor) {
    struct npy *array = cursor->array;
    if (size >= 2 && memcmp(bytes, "PK", 2) == 0)
        return refuse(array, "it is a zip archive, such as .npz or .pt; expected one array, as "
                             "numpy.save() writes");
    if (size < MAGIC_SIZE + 2 || memcmp(bytes, MAGIC, MAGIC_SIZE) != 0)
        return refuse(array, "it is not a .npy file; expected what numpy.save() writes");
    const unsigned char *version = (const unsigned char *)bytes + MAGIC_SIZE;
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        return refuse(array, "it has .npy version %d.%d; expected 1.0, 2.0 or 3.0", version[0],
                      version[1]);
    size_t length_size = version[0] == 1 ? 2 : 4, start = MAGIC_SIZE + 2 + length_size, length = 0;
    for (size_t i = 0; i < length_size && start <= size; i++)
        length |= (size_t)version[2 + i] << (8 * i);
    if (length > NPY_MAX_HEADER)
        return refuse(array, "its header is above the limit of %d bytes", NPY_MAX_HEADER);
    if (start + length > size)
        return refuse(array, "it ends inside its header");
    cursor->at = bytes + start;
    cursor->end = cursor->at + length;
    return true;
}

// An empty array's other extents must not overflow either, since strides are made from them.
// The size is that of the widest type, to which the values may be converted.
static bool count_values(struct npy *array) {
    int64_t size = sizeof(double);
    bool empty = false;
    for (int axis = 0; axis < array->rank; axis++) {
        empty |= array->shape[axis] == 0;
        if (array->shape[axis] && __builtin_mul_overflow(size, array->shape[axis], &size))
            return refuse(array, "its size overflows");
    }
    array->count = empty ? 0 : size / (int64_t)sizeof(double);
    return true;
}

static bool parse_header(const char *bytes, size_t size, struct npy *array) {
    *array = (struct npy){0};
    struct cursor cursor = {bytes, bytes, array};
    if (!find_header(bytes, size, &cursor) || !parse_dictionary(&cursor))
        return false;
    array->data = cursor.end;
    return count_values(array);
}

static size_t value_bytes(const struct npy *array) {
    return (size_t)array->count * (size_t)array->item_size;
}

size_t npy_bytes_wanted(const char *start, size_t size) {
    struct npy array;
    if (!parse_header(start, size, &array))
        return 2 * (size_t)NPY_MAX_HEADER;
    return (size_t)(array.data - start) + value_bytes(&array) + 1; // one more shows a surplus
}

bool npy_parse(const char *bytes, size_t size, struct npy *array) {
    if (!parse_header(bytes, size, array))
        return false;
    size_t available = (size_t)(bytes + size - array->data), needed = value_bytes(array);
    if (available < needed)
        return refuse(array, "it is cut short: its shape needs %zu bytes of values, and it has %zu",
                      needed, available);
    if (available > needed)
        return refuse(array, "it goes on past the %zu bytes of values that its shape needs",
                      needed);
    return true;
}

jit_dtype npy_dtype(const struct npy *array) {
    return find_type(array->kind, array->item_size)->dtype;
}

bool npy_is_raw(const struct npy *array) {
    return array->kind == 'V';
}

bool npy_may_hold(const struct npy *array, jit_dtype dtype) {
    if (array->item_size == 2)
        return dtype == JIT_BF16;
    // ml_dtypes states a byte order, and saves its float8_e5m2 as a float.
    if (dtype == JIT_F8_E5M2)
        return !array->has_byte_order;
    return dtype == JIT_F8_E4M3 || dtype == JIT_S4 || dtype == JIT_U4;
}

void npy_decode(const struct npy *array, void *values) {
    size_t size = (size_t)array->item_size;
    bool widened = size == 2 && (array->kind == 'i' || array->kind == 'u');
    if (!array->swapped && !widened) {
        memcpy(values, array->data, value_bytes(array));
        return;
    }
    for (size_t i = 0; i < (size_t)array->count; i++) {
        union {
            char bytes[sizeof(uint64_t)];
            int16_t with_sign;
            uint16_t without_sign;
        } item = {{0}};
        for (size_t byte = 0; byte < size; byte++)
            item.bytes[byte] = array->data[i * size + (array->swapped ? size - 1 - byte : byte)];
        if (widened)
            ((int32_t *)values)[i] = array->kind == 'i' ? item.with_sign : item.without_sign;
        else
            memcpy((char *)values + i * size, item.bytes, size);
    }
}

jit_dtype npy_saved_dtype(jit_dtype dtype) {
    switch (dtype) {
    case JIT_BF16:
    case JIT_F8_E4M3:
    case JIT_F8_E5M2:
        return JIT_F32;
    case JIT_S4:
        return JIT_S8;
    case JIT_U4:
        return JIT_U8;
    default:
        return dtype;
    }
}

size_t npy_format_header(const jit_tensor *tensor, char header[NPY_WRITTEN_HEADER]) {
    enum {
        PREFIX_SIZE = MAGIC_SIZE + 4
    };
    const struct npy_type *type = types;
    while (type->dtype != tensor->dtype)
        type++;
    const char *order = BIG_ENDIAN_HOST ? ">" : "<";
    size_t length = PREFIX_SIZE;
    length += (size_t)snprintf(header + length, NPY_WRITTEN_HEADER - length,
                               "{'descr': '%s%c%d', 'fortran_order': False, 'shape': (",
                               type->item_size == 1 ? "|" : order, type->kind, type->item_size);
    for (int axis = 0; axis < tensor->rank; axis++)
        length += (size_t)snprintf(header + length, NPY_WRITTEN_HEADER - length, "%" PRId64 ", ",
                                   tensor->shape[axis]);
    length += (size_t)snprintf(header + length, NPY_WRITTEN_HEADER - length, "), }");
    while ((length + 1) % HEADER_ALIGNMENT)
        header[length++] = ' ';
    header[length++] = '\n';

    size_t stored = length - PREFIX_SIZE;
    const unsigned char version_and_length[] = {1, 0, stored & 0xff, (stored >> 8) & 0xff};
    memcpy(header, MAGIC, MAGIC_SIZE);
    memcpy(header + MAGIC_SIZE, version_and_length, sizeof version_and_length);
    return length;
}
