// From JSON to ops and logical tensors.
#include "ir/onednn/file.h"

#include "ir/onednn.h"
#include "ir/text.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

static size_t mark_length(const char *text, size_t size) {
    return size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

bool is_onednn_graph(const char *text, size_t size) {
    size_t at = mark_length(text, size);
    while (at < size && text[at] && strchr(" \t\r\n", text[at]))
        at++;
    return at < size && (text[at] == '{' || text[at] == '[');
}

// The member `key`, which must have that type. NULL on an error.
static json_t *member(struct context *context, const json_t *object, const char *key,
                      json_type type, const char *owner) {
    static const char *const names[] = {
        [JSON_ARRAY] = "an array", [JSON_STRING] = "a string", [JSON_INTEGER] = "an integer"};
    if (!json_is_object(object))
        return fail(context, FAILURE_INVALID, "expected %s to be a JSON object", owner);
    json_t *found = json_object_get(object, key);
    if (!found)
        return fail(context, FAILURE_INVALID, "%s has no \"%s\": expected %s", owner, key,
                    names[type]);
    if (json_typeof(found) != type)
        return fail(context, FAILURE_INVALID, "expected \"%s\" of %s to be %s", key, owner,
                    names[type]);
    return found;
}

static bool is_word(const json_t *object, const char *key, const char *word) {
    const char *found = json_string_value(json_object_get(object, key));
    return found && strcmp(found, word) == 0;
}

// Reads a shape or strides. A lone negative number stands for the whole array, at any rank.
static bool read_extents(struct context *context, const json_t *tensor, const char *key,
                         const char *owner, int64_t **extents, int *count) {
    *count = UNKNOWN_RANK;
    if (!json_object_get(tensor, key))
        return true;
    const json_t *array = member(context, tensor, key, JSON_ARRAY, owner);
    if (!array)
        return false;
    if (json_array_size(array) > MAX_RANK)
        return fail(context, FAILURE_LIMIT, "%s has rank %zu, and the limit is %d", owner,
                    json_array_size(array), MAX_RANK);
    *count = (int)json_array_size(array);
    *extents = NEW(context, int64_t, *count);
    for (int i = 0; i < *count; i++) {
        const json_t *item = json_array_get(array, (size_t)i);
        if (!json_is_integer(item))
            return fail(context, FAILURE_INVALID, "expected integers in \"%s\" of %s", key, owner);
        (*extents)[i] = json_integer_value(item);
    }
    if (*count == 1 && (*extents)[0] < 0)
        *count = UNKNOWN_RANK;
    return true;
}

static bool read_tensor(struct context *context, const json_t *json,
                        struct logical_tensor *tensor) {
    const json_t *id = member(context, json, "id", JSON_INTEGER, "a tensor");
    if (!id)
        return false;
    tensor->id = json_integer_value(id);
    const char *owner = formatted(context, "tensor %" PRId64, tensor->id);
    const char *dtype = json_string_value(member(context, json, "dtype", JSON_STRING, owner));
    if (!dtype)
        return false;
    if (strcmp(dtype, "boolean") == 0)
        tensor->dtype = DTYPE_BOOL;
    else if (!dtype_from_name(dtype, strlen(dtype), &tensor->dtype))
        return fail(
            context, FAILURE_UNSUPPORTED,
            "%s has the unknown dtype \"%.40s\": expected f32, bf16, f16, f8_e4m3, f8_e5m2, "
            "s64, s32, s8, u8, s4, u4 or boolean",
            owner, dtype);
    if (is_word(json, "layout_type", "opaque"))
        return fail(context, FAILURE_UNSUPPORTED,
                    "%s has an opaque layout: expected strided, any or undef", owner);
    tensor->constant = is_word(json, "property_type", "constant");
    if (!read_extents(context, json, "shape", owner, &tensor->shape, &tensor->rank) ||
        !read_extents(context, json, "stride", owner, &tensor->strides, &tensor->stride_count))
        return false;
    if (is_word(json, "layout_type", "any"))
        tensor->stride_count = UNKNOWN_RANK;
    return true;
}

// `none` if `json` is not of the type that `type` starts with.
static struct value read_item(struct context *context, const char *type, const json_t *json) {
    if (strcmp(type, "string") == 0 && json_is_string(json))
        return value_text(duplicate_text(context, json_string_value(json)));
    if (strcmp(type, "bool") == 0 && (json_is_integer(json) || json_is_boolean(json)))
        return value_bool(json_is_true(json) || json_integer_value(json) != 0);
    if (strncmp(type, "s64", 3) == 0 && json_is_integer(json))
        return value_integer(context, json_integer_value(json));
    if (strncmp(type, "f32", 3) == 0 && json_is_number(json))
        return value_real((float)json_number_value(json));
    return (struct value){0};
}

static struct value read_value(struct context *context, const char *type, const json_t *json) {
    if (strcmp(type, "s64[]") != 0 && strcmp(type, "f32[]") != 0)
        return read_item(context, type, json);
    if (!json_is_array(json))
        return (struct value){0};
    struct value *items = NEW(context, struct value, json_array_size(json));
    for (size_t i = 0; i < json_array_size(json); i++) {
        items[i] = read_item(context, type, json_array_get(json, i));
        if (items[i].kind == VALUE_NONE)
            return items[i];
    }
    return value_list(items, (int)json_array_size(json));
}

static bool read_attributes(struct context *context, json_t *attributes, struct file_op *op) {
    if (attributes && !json_is_object(attributes))
        return fail(context, FAILURE_INVALID, "expected \"attrs\" to be a JSON object");
    const char *name;
    json_t *attribute;
    json_object_foreach(attributes, name, attribute) {
        const char *owner = formatted(context, "the attribute \"%.40s\"", name);
        const char *type =
            json_string_value(member(context, attribute, "type", JSON_STRING, owner));
        if (!type)
            return false;
        struct value value = read_value(context, type, json_object_get(attribute, "value"));
        if (value.kind == VALUE_NONE)
            return fail(context, FAILURE_INVALID,
                        "%s has no \"value\" of its type \"%.20s\": expected a string, bool, s64, "
                        "s64[], f32 or f32[]",
                        owner, type);
        PUSH(context, op->attributes, (struct argument){duplicate_text(context, name), value});
    }
    return true;
}

static bool read_op(struct context *context, const json_t *json, const char *name, size_t position,
                    struct file_op *op) {
    context->place = formatted(context, "%s: graph[%zu]", name, position);
    const json_t *id = member(context, json, "id", JSON_INTEGER, "the op");
    const json_t *kind = member(context, json, "kind", JSON_STRING, "the op");
    if (!id || !kind)
        return false;
    op->id = json_integer_value(id);
    op->kind = duplicate_text(context, json_string_value(kind));
    op->place = formatted(context, "%s: op %" PRId64 " (%.40s)", name, op->id, op->kind);
    context->place = op->place;
    const json_t *inputs = member(context, json, "inputs", JSON_ARRAY, "the op");
    const json_t *outputs = member(context, json, "outputs", JSON_ARRAY, "the op");
    struct logical_tensor tensor = {0};
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        if (!read_tensor(context, json_array_get(inputs, i), &tensor))
            return false;
        PUSH(context, op->inputs, tensor);
    }
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        if (!read_tensor(context, json_array_get(outputs, i), &tensor))
            return false;
        PUSH(context, op->outputs, tensor);
    }
    return inputs && outputs && read_attributes(context, json_object_get(json, "attrs"), op);
}

// Port lists only suggest an order, so whatever is wrong with them is passed over.
static id_list read_ports(struct context *context, const json_t *array) {
    id_list ids = {0};
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (json_is_integer(json_array_get(array, i)))
            PUSH(context, ids, json_integer_value(json_array_get(array, i)));
    }
    return ids;
}

struct reading {
    struct context *context;
    const char *name;
    json_t *root;
    struct onednn_file *file;
};

static void read_root(void *data) {
    struct reading *reading = data;
    struct context *context = reading->context;
    struct onednn_file *file = reading->file = NEW(context, struct onednn_file, 1);
    const json_t *ops = member(context, reading->root, "graph", JSON_ARRAY, "the file");
    if (json_array_size(ops) == 0)
        fail(context, FAILURE_INVALID, "\"graph\" is empty: expected at least one op");
    for (size_t i = 0; i < json_array_size(ops); i++) {
        struct file_op op = {0};
        if (!read_op(context, json_array_get(ops, i), reading->name, i, &op))
            return;
        PUSH(context, file->ops, op);
    }
    file->input_ports = read_ports(context, json_object_get(reading->root, "input_ports"));
    file->output_ports = read_ports(context, json_object_get(reading->root, "output_ports"));
}

struct onednn_file *parse_onednn_file(struct context *context, const char *text, size_t size,
                                      const char *name) {
    context->place = name;
    if (size > TEXT_MAX_BYTES)
        return fail(context, FAILURE_LIMIT, "the file is over the limit of %d MiB",
                    TEXT_MAX_BYTES >> 20);
    size_t mark = mark_length(text, size);
    json_error_t error = {0};
    struct reading reading = {context, name,
                              json_loadb(text + mark, size - mark, JSON_REJECT_DUPLICATES, &error)};
    if (!reading.root) {
        if (!error.text[0] || json_error_code(&error) == json_error_out_of_memory)
            return fail(context, FAILURE_MEMORY, "out of memory");
        context->place = formatted(context, "%s:%d:%d", name, error.line, error.column);
        bool deep = json_error_code(&error) == json_error_stack_overflow;
        return fail(context, deep ? FAILURE_LIMIT : FAILURE_INVALID, "invalid JSON: %s",
                    error.text);
    }
    // Jansson's tree is not in the arena, so running out of memory must come back here.
    context_guard(context, read_root, &reading);
    json_decref(reading.root);
    return failed(context) ? NULL : reading.file;
}
