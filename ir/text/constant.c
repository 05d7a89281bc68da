// The data of dense constants, to and from the language's values.
#include "ir/text/machine.h"

#include <math.h>
#include <string.h>

// Of a constant that is printed as numbers.
enum {
    MAX_LISTED_ELEMENTS = 256
};

static const char hexadecimal_digits[] = "0123456789abcdef";

struct filling {
    enum dtype dtype;
    int64_t count, capacity;
    char *bytes;
};

// Stores a number if the type can hold it.
static bool store_number(enum dtype dtype, void *bytes, int64_t index, struct value value) {
    union scalar element;
    if (dtype_is(dtype, FAMILY_FLOAT)) {
        if (!value_as_real(value, &element.real))
            return false;
        scalar_store(dtype, bytes, index, scalar_cast(DTYPE_F64, dtype, element));
        return true;
    }
    if (value.kind != VALUE_BOOL && !value_is_integer(value))
        return false;
    element.integer = value.kind == VALUE_BOOL ? value.truth : value.dim->constant;
    scalar_store(dtype, bytes, index, scalar_cast(DTYPE_S64, dtype, element));
    return scalar_load(dtype, bytes, index).integer == element.integer &&
           (element.integer >= 0 || dtype_is(dtype, FAMILY_SIGNED));
}

// Counts the elements, and stores those that there is room for.
static void fill(struct machine *machine, struct filling *filling, struct value data) {
    if (data.kind == VALUE_LIST) {
        machine_spend(machine, data.count);
        for (int i = 0; i < data.count; i++)
            fill(machine, filling, data.items[i]);
        return;
    }
    int64_t index = filling->count++;
    if (index < filling->capacity && !store_number(filling->dtype, filling->bytes, index, data))
        reject_value(machine,
                     formatted(machine->context, "a value of %s", dtype_table[filling->dtype].name),
                     data);
}

static bool follows_shape(struct value data, const struct dim *const *shape, int rank) {
    if (rank == 0 || data.kind != VALUE_LIST)
        return rank == 0 && data.kind != VALUE_LIST;
    for (int i = 0; i < data.count; i++)
        if (!follows_shape(data.items[i], shape + 1, rank - 1))
            return false;
    return dim_equals(shape[0], data.count);
}

static bool is_flat(struct value data) {
    for (int i = 0; data.kind == VALUE_LIST && i < data.count; i++)
        if (data.items[i].kind == VALUE_LIST)
            return false;
    return true;
}

static size_t bytes_for(enum dtype dtype, int64_t elements) {
    return ((size_t)elements * (size_t)dtype_table[dtype].bits + 7) / 8;
}

static const struct attribute *bytes_of_list(struct machine *machine, enum dtype dtype,
                                             const struct dim *elements, struct value data) {
    struct filling filling = {.dtype = dtype};
    fill(machine, &filling, data);
    if (!dim_equals(elements, filling.count))
        machine_reject(machine, "constant: the shape has %s elements, but the data has %lld",
                       value_spelling(machine->context, machine->graph, value_dim(elements)),
                       (long long)filling.count);
    size_t size = bytes_for(dtype, filling.count);
    filling = (struct filling){dtype, 0, filling.count, NEW(machine->context, char, size)};
    fill(machine, &filling, data);
    return attribute_bytes(machine->context, filling.bytes, size);
}

static const struct attribute *bytes_of_text(struct machine *machine, const char *text) {
    size_t length = strlen(text);
    machine_spend(machine, (int64_t)length / 16);
    if (length % 2 != 0 || strspn(text, "0123456789abcdefABCDEF") != length)
        machine_reject(machine,
                       "constant: expected two hexadecimal digits for each byte of the data");
    unsigned char *bytes = NEW(machine->context, unsigned char, length / 2);
    for (size_t i = 0; i < length; i++) {
        long digit = strchr(hexadecimal_digits, text[i] | 0x20) - hexadecimal_digits;
        bytes[i / 2] = (unsigned char)(bytes[i / 2] << 4 | digit);
    }
    return attribute_bytes(machine->context, bytes, length / 2);
}

struct node *make_constant(struct machine *machine, const struct value *arguments) {
    struct context *context = machine->context;
    enum dtype dtype = as_dtype(machine, arguments[0]);
    const struct dim *shape[MAX_RANK];
    int rank = as_shape(machine, arguments[1], shape);
    if (!is_flat(arguments[2]) && !follows_shape(arguments[2], shape, rank))
        reject_value(machine, "a flat list, or one nested as the shape is", arguments[2]);
    const struct attribute *attributes[] = {
        attribute_dtype(context, dtype),
        attribute_dims(context, shape, rank),
        arguments[2].kind == VALUE_TEXT
            ? bytes_of_text(machine, arguments[2].text)
            : bytes_of_list(machine, dtype, dim_product(context, shape, rank), arguments[2]),
    };
    return graph_node(machine->graph, OP_CONSTANT, NULL, 0, attributes);
}

// Gives `none` if reading the numbers back would change a bit, such as one of a NaN's.
static struct value listed_data(struct context *context, const struct node *constant, int count) {
    const struct attribute *data = constant->attributes[2];
    enum dtype dtype = constant->dtype;
    struct value *items = NEW(context, struct value, count);
    char *again = NEW(context, char, data->count);
    for (int i = 0; i < count; i++) {
        items[i] = value_scalar(context, dtype, scalar_load(dtype, data->text, i));
        if (items[i].kind == VALUE_REAL && isnan(items[i].real))
            items[i].real = NAN;
        if ((items[i].kind == VALUE_DIM && items[i].dim->constant == INT64_MIN) ||
            !store_number(dtype, again, i, items[i]))
            return (struct value){0};
    }
    return memcmp(again, data->text, data->count) == 0 ? value_list(items, count)
                                                       : (struct value){0};
}

struct value constant_data(struct context *context, const struct node *constant) {
    int64_t count = 1;
    for (int i = 0; i < constant->rank; i++)
        count *= constant->shape[i]->constant;
    if (count <= MAX_LISTED_ELEMENTS) {
        struct value list = listed_data(context, constant, (int)count);
        if (list.kind == VALUE_LIST)
            return list;
    }
    const struct attribute *data = constant->attributes[2];
    char *text = NEW(context, char, 2 * data->count + 1);
    for (size_t i = 0; i < data->count; i++) {
        text[2 * i] = hexadecimal_digits[(unsigned char)data->text[i] >> 4];
        text[2 * i + 1] = hexadecimal_digits[data->text[i] & 15];
    }
    return value_text(text);
}
