#include "capi/cli/inputs.h"

#include "capi/cli/files.h"
#include "capi/cli/npy.h"
#include "capi/cli/random.h"
#include "capi/cli/tensor.h"

#include <math.h>
#include <string.h>

struct given {
    const char *path; // NULL for an input that gets random values
    jit_tensor values;
    bool is_mapped; // the values last as long as the run
};

static bool names_safetensors(const char *word) {
    const char *suffix = strrchr(word, '.');
    return suffix && strcmp(suffix, ".safetensors") == 0;
}

void check_input_syntax(const struct options *options) {
    for (int i = 0; i < options->inputs.count; i++) {
        const char *word = options->inputs.items[i], *equals = strchr(word, '=');
        if ((!equals || !equals[1]) && !names_safetensors(word))
            stop(EXIT_BAD_USAGE, "--input expects NAME=FILE.npy or FILE.safetensors, not '%s'",
                 word);
    }
    for (int i = 0; i < options->dims.count; i++) {
        const char *word = options->dims.items[i], *equals = strchr(word, '=');
        uint64_t extent = 0;
        if (!equals || !parse_number(equals + 1, INT64_MAX, &extent))
            stop(EXIT_BAD_USAGE, "--dim expects NAME=N with N a whole number, not '%s'", word);
    }
}

static const char *name_list(struct scope *scope, const char *const *names, int count) {
    enum {
        SHOWN = 24
    };
    const char *list = count ? names[0] : "none";
    for (int i = 1; i < count && i <= SHOWN; i++)
        list = scope_format(scope, "%s, %s", list, i < SHOWN ? names[i] : "...");
    return list;
}

// The name that NAME=VALUE sets. Both sides may hold a '=', so the longest name that fits wins.
static int assigned_name(const char *word, const char *const *names, int count) {
    int found = -1;
    for (int i = 0; i < count; i++) {
        size_t length = strlen(names[i]);
        if (strncmp(word, names[i], length) == 0 && word[length] == '=' &&
            (found < 0 || length > strlen(names[found])))
            found = i;
    }
    return found;
}

static int find_assigned(struct scope *scope, const char *word, const char *what,
                         const char *const *names, int count) {
    int found = assigned_name(word, names, count);
    if (found < 0)
        stop(EXIT_BAD_INPUT, "the graph has no %s '%.*s'; it has %s", what, (int)strcspn(word, "="),
             word, name_list(scope, names, count));
    return found;
}

static int64_t *bind_dims(struct scope *scope, const struct options *options,
                          const jit_program_info *info) {
    int64_t *symbols = NEW(scope, int64_t, info->symbol_count);
    for (int i = 0; i < info->symbol_count; i++)
        symbols[i] = JIT_UNBOUND;
    for (int i = 0; i < options->dims.count; i++) {
        const char *word = options->dims.items[i];
        int symbol = find_assigned(scope, word, "symbolic dimension", info->symbol_names,
                                   info->symbol_count);
        uint64_t extent = 0;
        parse_number(strchr(word, '=') + 1, INT64_MAX, &extent);
        if (symbols[symbol] != JIT_UNBOUND && symbols[symbol] != (int64_t)extent)
            stop(EXIT_BAD_USAGE, "--dim gives '%s' two values", info->symbol_names[symbol]);
        symbols[symbol] = (int64_t)extent;
    }
    return symbols;
}

// A 4-bit value has a byte of its own, whose high half is zero or repeats the sign.
static void interpret_raw(const char *path, const struct npy *array, const jit_port *port,
                          jit_tensor *values) {
    if (!npy_may_hold(array, port->dtype))
        stop(EXIT_BAD_INPUT,
             "%s: it holds a %d-byte type that NumPy lacks, which cannot be the %s of input '%s'; "
             "save array.astype('float32')",
             source_name(path), array->item_size, jit_dtype_name(port->dtype), port->name);
    if (is_float(port->dtype))
        values->dtype = port->dtype;
    if (port->dtype != JIT_S4)
        return;
    values->dtype = JIT_S8;
    int8_t *codes = values->data;
    for (int64_t i = 0; i < array->count; i++)
        if (codes[i] >= 8 && codes[i] < 16)
            codes[i] -= 16;
}

static jit_tensor read_array(struct scope *scope, const char *path, const jit_port *port) {
    struct scope reading = {0};
    struct npy *array = NEW(scope, struct npy, 1);
    struct bytes file = read_file(&reading, path, npy_bytes_wanted);
    if (!npy_parse(file.data, file.size, array))
        stop(EXIT_BAD_INPUT, "%s: %s", source_name(path), array->error);
    jit_tensor shape = {.rank = array->rank, .shape = array->shape};
    jit_tensor values = create_dense(scope, &shape, npy_dtype(array));
    npy_decode(array, values.data);
    scope_release(&reading);
    if (npy_is_raw(array))
        interpret_raw(path, array, port, &values);
    if (array->fortran_order) {
        int64_t *strides = NEW(scope, int64_t, array->rank);
        for (int axis = 0; axis < array->rank; axis++)
            strides[axis] = axis ? strides[axis - 1] * array->shape[axis - 1] : 1;
        values.strides = strides;
    }
    return values;
}

// People save a lone number with rank 0 or rank 1 as it comes, and mean the same.
static void match_scalar(jit_tensor *values, const jit_port *port) {
    bool lone = element_count(values) == 1 && values->rank <= 1 && values->rank != port->rank;
    for (int axis = 0; axis < port->rank; axis++)
        lone &= port->shape[axis] == 1;
    if (lone)
        *values = (jit_tensor){values->data, values->dtype, port->rank, port->shape, NULL};
}

static void release_file(void *file) {
    jit_safetensors_release(file);
}

static const jit_safetensors *map_file(struct scope *scope, const char *path) {
    jit_safetensors *file = NULL;
    require(jit_safetensors_open(path, &file));
    scope_hold(scope, file, release_file);
    return file;
}

static struct given mapped_input(const jit_safetensors *file, const char *path, const char *name) {
    struct given given = {path, .is_mapped = true};
    require(jit_safetensors_tensor(file, name, &given.values));
    return given;
}

// Gives its tensors to the inputs of their names, but for those that `is_assigned` marks.
static void map_inputs(struct scope *scope, const char *path, const jit_program *program,
                       const bool *is_assigned, struct given *given) {
    const jit_safetensors *file = map_file(scope, path);
    bool is_used = false;
    for (int i = 0, input = 0; jit_safetensors_name(file, i); i++) {
        const char *name = jit_safetensors_name(file, i);
        if (jit_program_find_input(program, name, &input) != JIT_OK)
            continue;
        is_used = true;
        if (is_assigned[input])
            continue;
        if (given[input].path)
            stop(EXIT_BAD_USAGE, "both '%s' and '%s' give input '%s'", given[input].path, path,
                 name);
        given[input] = mapped_input(file, path, name);
    }
    if (!is_used)
        stop(EXIT_BAD_INPUT, "%s: none of its tensors has the name of an input", path);
}

// What is mapped belongs to `lasting`.
static struct given *read_given(struct scope *scope, struct scope *lasting,
                                const struct options *options, const jit_program *program,
                                int count) {
    struct given *given = NEW(scope, struct given, count);
    jit_port *ports = NEW(scope, jit_port, count);
    const char **names = NEW(scope, const char *, count);
    for (int i = 0; i < count; i++) {
        ports[i].size = sizeof ports[i];
        require(jit_program_input(program, i, NULL, &ports[i]));
        names[i] = ports[i].name;
    }
    bool *is_assigned = NEW(scope, bool, count);
    struct words whole = {NEW(scope, const char *, options->inputs.count)};
    for (int i = 0; i < options->inputs.count; i++) {
        const char *word = options->inputs.items[i];
        if (names_safetensors(word) && assigned_name(word, names, count) < 0) {
            whole.items[whole.count++] = word;
            continue;
        }
        int input = find_assigned(scope, word, "input", names, count);
        if (given[input].path)
            stop(EXIT_BAD_USAGE, "--input gives '%s' twice", names[input]);
        const char *path = word + strlen(names[input]) + 1;
        is_assigned[input] = true;
        given[input] = names_safetensors(path)
                           ? mapped_input(map_file(lasting, path), path, names[input])
                           : (struct given){path, read_array(scope, path, &ports[input])};
    }
    for (int i = 0; i < whole.count; i++)
        map_inputs(lasting, whole.items[i], program, is_assigned, given);
    for (int i = 0; i < count; i++)
        if (given[i].path)
            match_scalar(&given[i].values, &ports[i]);
    return given;
}

// Adds one file at a time, so that a conflict names the file that caused it.
static void bind_shapes(struct scope *scope, const jit_program *program, const struct given *given,
                        const struct inputs *inputs) {
    jit_tensor *shapes = NEW(scope, jit_tensor, inputs->count);
    for (int i = 0; i < inputs->count; i++)
        shapes[i].rank = -1;
    for (int i = 0; i < inputs->count; i++) {
        if (!given[i].path)
            continue;
        jit_port port = {.size = sizeof port};
        require(jit_program_input(program, i, NULL, &port));
        const jit_tensor *values = &given[i].values;
        shapes[i] = (jit_tensor){values->data, port.dtype, values->rank, values->shape, NULL};
        if (jit_program_bind(program, shapes, inputs->count, inputs->symbols) != JIT_OK)
            stop(EXIT_BAD_INPUT, "%s: %s", given[i].path, jit_last_error());
    }
    require(jit_program_bind(program, shapes, inputs->count, inputs->symbols));
}

static long double widest_value(const jit_tensor *wide, int64_t element) {
    if (wide->dtype == JIT_F64)
        return ((const double *)wide->data)[element];
    if (wide->dtype == JIT_U64)
        return ((const uint64_t *)wide->data)[element];
    return ((const int64_t *)wide->data)[element];
}

// A cast would wrap, saturate or round in silence.
static void check_integers(struct scope *scope, const struct given *given, const jit_port *port) {
    jit_dtype dtype = given->values.dtype;
    if (is_float(port->dtype) || dtype == port->dtype)
        return;
    jit_dtype widest = dtype == JIT_U64 ? JIT_U64 : JIT_S64;
    jit_tensor wide = dense_copy(scope, &given->values, is_float(dtype) ? JIT_F64 : widest);
    long double low = 0, high = 0;
    integer_range(port->dtype, &low, &high);
    for (int64_t i = 0, count = element_count(&wide); i < count; i++) {
        long double value = widest_value(&wide, i);
        if (!(value >= low && value <= high) || (wide.dtype == JIT_F64 && value != floorl(value)))
            stop(EXIT_BAD_INPUT,
                 "%s: element %s is %.20Lg, but input '%s' is %s: expected whole numbers from "
                 "%.0Lf to %.0Lf",
                 given->path, coordinates_text(scope, &wide, i), value, port->name,
                 jit_dtype_name(port->dtype), low, high);
    }
}

// Rounding is expected, but not to an infinity or a NaN.
static void check_floats(struct scope *scope, const struct given *given, const jit_port *port) {
    if (!is_float(port->dtype) || port->dtype == JIT_F64 || given->values.dtype == port->dtype)
        return;
    jit_tensor rounded = dense_copy(scope, &given->values, port->dtype);
    const double *wanted = dense_copy(scope, &given->values, JIT_F64).data;
    const float *stored = dense_copy(scope, &rounded, JIT_F32).data;
    for (int64_t i = 0, count = element_count(&rounded); i < count; i++) {
        if (!isfinite(stored[i]) && !isnan(wanted[i]) && stored[i] != wanted[i])
            stop(EXIT_BAD_INPUT,
                 "%s: element %s is %.9g, but input '%s' is %s, where it would become %g: expected "
                 "values in that type's range",
                 given->path, coordinates_text(scope, &rounded, i), wanted[i], port->name,
                 jit_dtype_name(port->dtype), isnan(stored[i]) ? NAN : stored[i]);
    }
}

static void check_shared_elements(struct scope *scope, const struct given *given,
                                  const jit_port *port, const jit_tensor *tensor) {
    if (!may_overlap_itself(tensor))
        return;
    jit_tensor wanted = dense_copy(scope, &given->values, tensor->dtype);
    jit_tensor stored = dense_copy(scope, tensor, tensor->dtype);
    if (memcmp(wanted.data, stored.data, byte_count(&stored)) != 0)
        stop(EXIT_BAD_INPUT,
             "%s: the strides of input '%s' put several elements in one place, but the file gives "
             "them different values",
             given->path, port->name);
}

static void store_given(const struct given *given, const jit_port *port, const jit_tensor *tensor) {
    struct scope scope = {0};
    check_integers(&scope, given, port);
    check_floats(&scope, given, port);
    store_values(&given->values, tensor);
    check_shared_elements(&scope, given, port, tensor);
    scope_release(&scope);
}

// Whether a mapped tensor has the type and layout of its port, and so needs no copy.
static bool serves_as_it_lies(const struct given *given, const jit_port *port) {
    bool fits = given->is_mapped && given->values.dtype == port->dtype;
    int64_t stride = 1;
    for (int axis = port->rank - 1; fits && axis >= 0; stride *= port->shape[axis--])
        fits = port->shape[axis] == 1 || port->strides[axis] == stride;
    return fits;
}

static jit_tensor given_tensor(struct scope *scope, const struct given *given,
                               const jit_port *port) {
    if (serves_as_it_lies(given, port)) {
        int64_t *shape = memcpy(NEW(scope, int64_t, JIT_MAX_RANK), port->shape, sizeof port->shape);
        return (jit_tensor){given->values.data, port->dtype, port->rank, shape};
    }
    jit_tensor tensor = create_tensor(scope, port);
    store_given(given, port, &tensor);
    return tensor;
}

struct inputs prepare_inputs(struct scope *scope, const struct options *options,
                             const jit_program *program) {
    jit_program_info info = {.size = sizeof info};
    require(jit_program_query(program, &info));
    struct inputs inputs = {.tensors = NEW(scope, jit_tensor, info.input_count),
                            .count = info.input_count,
                            .files.items = NEW(scope, const char *, info.input_count),
                            .random.items = NEW(scope, const char *, info.input_count),
                            .seed = options->seed,
                            .symbols = bind_dims(scope, options, &info)};
    struct scope files = {0};
    const struct given *given = read_given(&files, scope, options, program, inputs.count);
    bind_shapes(&files, program, given, &inputs);
    for (int i = 0; i < info.symbol_count; i++) {
        if (inputs.symbols[i] == JIT_UNBOUND)
            stop(EXIT_BAD_INPUT, "no given input fixes the dimension '%s': add --dim %s=N",
                 info.symbol_names[i], info.symbol_names[i]);
    }
    for (int i = 0; i < inputs.count; i++) {
        jit_port port = {.size = sizeof port};
        require(jit_program_input(program, i, inputs.symbols, &port));
        inputs.tensors[i] =
            given[i].path ? given_tensor(scope, &given[i], &port) : create_tensor(scope, &port);
        if (given[i].path) {
            inputs.files.items[inputs.files.count++] = given[i].path;
        } else {
            fill_randomly(&port, options->seed, &inputs.tensors[i]);
            inputs.random.items[inputs.random.count++] = port.name;
        }
    }
    scope_release(&files);
    return inputs;
}
