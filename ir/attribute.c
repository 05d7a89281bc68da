#include "ir/attribute.h"

#include <string.h>

// The attribute whose content is those bytes. `shape` lacks only a text's or a list's content.
static const struct attribute *intern(struct context *context, struct attribute shape,
                                      const void *content, size_t size) {
    int64_t small[1 + 32];
    int64_t *key = size <= sizeof small - sizeof *key ? small : allocate(context, size + 8, 1);
    key[0] = shape.kind;
    if (size)
        memcpy(key + 1, content, size);
    void **slot = table_slot(context, &context->interned, key, sizeof *key + size);
    if (*slot)
        return *slot;

    if (shape.kind == ATTRIBUTE_TEXT)
        shape.text = memcpy(allocate(context, size + 1, 1), key + 1, size);
    else if (shape.kind == ATTRIBUTE_LIST)
        shape.items = duplicate(context, content, size);
    return *slot = duplicate(context, &shape, sizeof shape);
}

const struct attribute *attribute_dim(struct context *context, const struct dim *dim) {
    return intern(context, (struct attribute){.kind = ATTRIBUTE_DIM, .dim = dim}, &dim,
                  sizeof(struct dim *));
}

const struct attribute *attribute_integer(struct context *context, int64_t value) {
    return attribute_dim(context, dim_constant(context, value));
}

const struct attribute *attribute_real(struct context *context, double value) {
    return intern(context, (struct attribute){.kind = ATTRIBUTE_REAL, .real = value}, &value,
                  sizeof value);
}

const struct attribute *attribute_dtype(struct context *context, enum dtype dtype) {
    return intern(context, (struct attribute){.kind = ATTRIBUTE_DTYPE, .dtype = dtype}, &dtype,
                  sizeof dtype);
}

const struct attribute *attribute_text(struct context *context, const char *text) {
    return attribute_bytes(context, text, strlen(text));
}

const struct attribute *attribute_bytes(struct context *context, const void *bytes, size_t size) {
    return intern(context, (struct attribute){.kind = ATTRIBUTE_TEXT, .count = size}, bytes, size);
}

const struct attribute *attribute_list(struct context *context,
                                       const struct attribute *const *items, int count) {
    return intern(context, (struct attribute){.kind = ATTRIBUTE_LIST, .count = (size_t)count},
                  items, (size_t)count * sizeof(struct attribute *));
}

const struct attribute *attribute_dims(struct context *context, const struct dim *const *dims,
                                       int count) {
    const struct attribute **items = NEW(context, const struct attribute *, count);
    for (int i = 0; i < count; i++)
        items[i] = attribute_dim(context, dims[i]);
    return attribute_list(context, items, count);
}

const struct attribute *attribute_integers(struct context *context, const int *values, int count) {
    const struct attribute **items = NEW(context, const struct attribute *, count);
    for (int i = 0; i < count; i++)
        items[i] = attribute_integer(context, values[i]);
    return attribute_list(context, items, count);
}

const struct attribute *attribute_substitute(struct context *context,
                                             const struct attribute *attribute,
                                             const struct dim *const *symbols) {
    switch (attribute->kind) {
    case ATTRIBUTE_DIM:
        return attribute_dim(context, dim_substitute(context, attribute->dim, symbols));
    case ATTRIBUTE_REAL:
        return attribute_real(context, attribute->real);
    case ATTRIBUTE_DTYPE:
        return attribute_dtype(context, attribute->dtype);
    case ATTRIBUTE_TEXT:
        return attribute_bytes(context, attribute->text, attribute->count);
    case ATTRIBUTE_LIST:
        break;
    }
    const struct attribute **items = NEW(context, const struct attribute *, attribute->count);
    for (size_t i = 0; i < attribute->count; i++)
        items[i] = attribute_substitute(context, attribute->items[i], symbols);
    return attribute_list(context, items, (int)attribute->count);
}
