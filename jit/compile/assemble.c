#include "jit/compile/assemble.h"

#include "ir/heap.h"
#include "jit/cache/key.h"
#include "jit/compile/origins.h"

#include <stdlib.h>

#define GROWING_ARRAY(type, name) LIST(type) name; // NOLINT(bugprone-macro-parentheses)

struct assembly {
    struct context *context;
    const struct graph *graph;
    const struct canonical_form *form;
    int symbol_count;    // that the form was made with
    struct table values; // by dim, and by operation
    struct text bytes;   // becomes the pool, which a list could not hold 2 GiB of
    EXECUTABLE_ARRAYS(GROWING_ARRAY)
};

static int64_t remember(struct assembly *assembly, void **slot, int64_t value) {
    *slot = duplicate(assembly->context, &value, sizeof value);
    return value;
}

static int64_t add_operation(struct assembly *assembly, enum operation_kind kind, int64_t left,
                             int64_t right) {
    struct operation operation = {kind, left, right};
    void **slot = table_slot(assembly->context, &assembly->values, &operation, sizeof operation);
    if (*slot)
        return *(int64_t *)*slot;
    PUSH(assembly->context, assembly->operations, operation);
    return remember(assembly, slot, assembly->form->symbols.count + assembly->operations.count);
}

static int64_t add_constant(struct assembly *assembly, int64_t constant) {
    return add_operation(assembly, OPERATION_CONSTANT, constant, 0);
}

static int64_t symbol_value(const struct assembly *assembly, int symbol) {
    const struct numbering *symbols = &assembly->form->symbols;
    if (symbol == assembly->graph->symbols.count)
        return symbols->count;
    if (symbol >= assembly->symbol_count || symbols->canonical[symbol] < 0)
        abandon(assembly->context, FAILURE_INVALID,
                "a pass made the graph depend on the dimension %s, which nothing binds",
                assembly->graph->symbols.items[symbol]);
    return symbols->canonical[symbol];
}

static int64_t add_dim(struct assembly *assembly, const struct dim *dim);

static int64_t add_atom(struct assembly *assembly, const struct atom *atom) {
    static const enum operation_kind kinds[] = {[ATOM_QUOTIENT] = OPERATION_QUOTIENT,
                                                [ATOM_MIN] = OPERATION_MIN,
                                                [ATOM_MAX] = OPERATION_MAX};
    if (atom->kind == ATOM_SYMBOL)
        return symbol_value(assembly, atom->symbol);
    int64_t left = add_dim(assembly, atom->left);
    return add_operation(assembly, kinds[atom->kind], left, add_dim(assembly, atom->right));
}

static int64_t add_term(struct assembly *assembly, const struct term *term) {
    int64_t product = add_atom(assembly, term->factors[0]);
    for (int f = 1; f < term->degree; f++)
        product = add_operation(assembly, OPERATION_MULTIPLY, product,
                                add_atom(assembly, term->factors[f]));
    return term->coefficient == 1 ? product
                                  : add_operation(assembly, OPERATION_MULTIPLY, product,
                                                  add_constant(assembly, term->coefficient));
}

// NULL counts as 0.
static int64_t add_dim(struct assembly *assembly, const struct dim *dim) {
    if (!dim || dim_is_constant(dim))
        return add_constant(assembly, dim ? dim->constant : 0);
    void **slot = table_slot(assembly->context, &assembly->values, (void *)&dim, sizeof(void *));
    if (*slot)
        return *(int64_t *)*slot;
    int64_t sum = add_term(assembly, &dim->terms[0]);
    for (int t = 1; t < dim->term_count; t++)
        sum = add_operation(assembly, OPERATION_ADD, sum, add_term(assembly, &dim->terms[t]));
    if (dim->constant != 0)
        sum = add_operation(assembly, OPERATION_ADD, sum, add_constant(assembly, dim->constant));
    return remember(assembly, slot, sum);
}

// The padding after the bytes aligns the next ones, and ends a string.
static struct section add_bytes(struct assembly *assembly, struct bytes bytes) {
    static const char zeros[HEAP_ALIGNMENT];
    struct section section = {(int64_t)assembly->bytes.length, (int64_t)bytes.size};
    append_bytes(assembly->context, &assembly->bytes, bytes.data, bytes.size);
    append_bytes(assembly->context, &assembly->bytes, zeros,
                 HEAP_ALIGNMENT - bytes.size % HEAP_ALIGNMENT);
    return section;
}

static void add_storage(struct assembly *assembly, const struct storage *storage) {
    struct executable_storage item = {.kind = storage->kind};
    item.steady =
        storage->kind == STORAGE_INPUT && assembly->graph->inputs.items[storage->port].constant;
    if (storage->kind == STORAGE_INPUT)
        item.source = assembly->form->inputs.canonical[storage->port];
    else if (storage->kind == STORAGE_OUTPUT)
        item.source = assembly->form->outputs.canonical[storage->port];
    else if (storage->kind == STORAGE_EXTREME)
        item.source = storage->port;
    else if (storage->kind == STORAGE_CONSTANT)
        item.data =
            add_bytes(assembly, (struct bytes){storage->data, (size_t)storage->bytes->constant});
    else
        item.source = add_dim(assembly, storage->bytes);
    PUSH(assembly->context, assembly->storages, item);
}

static void add_step(struct assembly *assembly, const struct step *step, int kernel_index,
                     int64_t origin) {
    struct context *context = assembly->context;
    const struct tile_kernel *kernel = step->kernel;
    struct executable_step item = {
        .name = add_bytes(assembly, string_bytes(step->name)),
        .arguments = {assembly->arguments.count, step->arguments.count},
        .scalars = {assembly->numbers.count, kernel->scalars.count},
        .task_counts = {assembly->numbers.count + kernel->scalars.count, kernel->phases.count},
        .origin = origin,
        .kernel = kernel_index,
        .shared = assembly->storages.count,
        .prepares = step->prepares,
        .awaits_checks = step->awaits_checks,
        .is_independent = step->is_independent,
        .flushes_denormals = kernel->flushes_denormals,
        .uses_amx = kernel->uses_amx,
    };
    item.local_bytes = add_dim(assembly, kernel->local_bytes);
    item.flops = add_dim(assembly, step->flops);
    item.bytes = add_dim(assembly, step->bytes);
    add_storage(assembly, &(struct storage){STORAGE_TEMPORARY, .bytes = kernel->shared_bytes});
    for (int i = 0; i < step->arguments.count; i++)
        PUSH(context, assembly->arguments, step->arguments.items[i]);
    for (int i = 0; i < kernel->scalars.count; i++)
        PUSH(context, assembly->numbers, add_dim(assembly, kernel->scalars.items[i]));
    for (int i = 0; i < kernel->phases.count; i++)
        PUSH(context, assembly->numbers, add_dim(assembly, kernel->phases.items[i]->task_count));
    item.rounds = (struct section){assembly->numbers.count, kernel->phases.count};
    for (int i = 0; i < kernel->phases.count; i++) {
        const struct dim *rounds = kernel->phases.items[i]->rounds;
        PUSH(context, assembly->numbers,
             rounds ? add_dim(assembly, rounds) : add_constant(assembly, 1));
    }
    PUSH(context, assembly->steps, item);
}

static void add_in_place(struct assembly *assembly, const struct schedule *schedule) {
    for (int i = 0; i < schedule->in_place.count; i++) {
        struct in_place pair = schedule->in_place.items[i];
        PUSH(assembly->context, assembly->in_place,
             (struct executable_in_place){assembly->form->outputs.canonical[pair.output],
                                          assembly->form->inputs.canonical[pair.input]});
    }
    if (assembly->in_place.count > 0)
        qsort(assembly->in_place.items, (size_t)assembly->in_place.count,
              sizeof *assembly->in_place.items, executable_compare_in_place);
}

static void add_specializations(struct assembly *assembly, const struct schedule *schedule) {
    for (int i = 0; i < schedule->specializations.count; i++) {
        struct specialization specialization = schedule->specializations.items[i];
        struct executable_specialization item = {symbol_value(assembly, specialization.symbol),
                                                 add_dim(assembly, specialization.is_due)};
        PUSH(assembly->context, assembly->specializations, item);
    }
}

static void add_checks(struct assembly *assembly, const struct plan *plan) {
    for (int i = 0; i < plan->checks.count; i++) {
        const struct index_check *check = &plan->checks.items[i];
        struct executable_check item = {add_bytes(assembly, string_bytes(check->op))};
        item.low = add_dim(assembly, check->low);
        item.high = add_dim(assembly, check->high);
        PUSH(assembly->context, assembly->checks, item);
    }
}

static void add_facts(struct assembly *assembly, const struct rewrite_list *rewrites) {
    struct context *context = assembly->context;
    const struct graph *graph = assembly->graph;
    for (int i = 0; i < rewrites->count; i++) {
        PUSH(context, assembly->rewrites,
             (struct executable_rewrite){add_bytes(assembly, string_bytes(rewrites->names[i])),
                                         rewrites->firings[i]});
    }
    for (int i = 0; i < graph->requirements.count; i++) {
        const struct dim *dim = graph->requirements.items[i];
        const char *text = dim_text(context, dim, graph->symbols.items);
        PUSH(context, assembly->requirements,
             (struct executable_requirement){add_bytes(assembly, string_bytes(text)),
                                             add_dim(assembly, dim)});
    }
}

struct bytes assemble_executable(struct context *context, const struct planning *planning,
                                 const struct kernel_set *kernel_set,
                                 const struct canonical_form *form, int symbol_count,
                                 const struct bytes *keys, const struct bytes *archives) {
    const struct schedule *schedule = kernel_set->schedule;
    struct assembly assembly = {context, planning->graph, form, symbol_count};
    for (int i = 0; i < schedule->storages.count; i++)
        add_storage(&assembly, &schedule->storages.items[i]);
    const int64_t *origins = find_origins(planning->plan, form);
    for (int i = 0; i < schedule->steps.count; i++) {
        const struct step *step = &schedule->steps.items[i];
        add_step(&assembly, step, kernel_set->step_kernels[i], origins[step->position]);
    }
    for (int i = 0; i < kernel_set->texts.count; i++) {
        struct section key = add_bytes(&assembly, keys[i]);
        PUSH(context, assembly.kernels,
             (struct executable_kernel){key, add_bytes(&assembly, archives[i])});
    }
    add_in_place(&assembly, schedule);
    add_specializations(&assembly, schedule);
    add_checks(&assembly, planning->plan);
    add_facts(&assembly, &planning->rewrites);

    struct executable executable = {form->inputs.count, form->outputs.count, form->symbols.count,
                                    planning->warnings.count};
#define ARRAY(type, name)                                                                          \
    executable.name.items = assembly.name.items;                                                   \
    executable.name.count = assembly.name.count;
    EXECUTABLE_ARRAYS(ARRAY)
#undef ARRAY
    executable.pool.items = assembly.bytes.bytes;
    executable.pool.count = (int64_t)assembly.bytes.length;
    return executable_write(context, &executable);
}
