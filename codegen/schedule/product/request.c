#include "codegen/schedule/product/request.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    EVERY_PRODUCT = -1,
    EVERY_CHAIN = -2,
    EVERY_ROWS = -3,
    LARGEST_NUMBER = 1 << 24,
};

#define SPACES " \t\r,"
#define BREAKS ";\n"

// Reads a number that ends where `*text` is left, or gives -1.
static int64_t read_number(const char **text) {
    if (!isdigit((unsigned char)**text))
        return -1;
    char *end = NULL;
    long long number = strtoll(*text, &end, 10);
    *text = end;
    return number <= LARGEST_NUMBER ? number : -1;
}

static int64_t read_positive(const char **text) {
    int64_t number = read_number(text);
    return number > 0 ? number : -1;
}

static bool skip_word(const char **text, const char *word) {
    bool is_there = strncmp(*text, word, strlen(word)) == 0;
    *text += is_there ? strlen(word) : 0;
    return is_there;
}

// Reads the `product N:`, `chain N:`, `rows N:`, `chain:` or `rows:` that a part may start with.
static int read_position(const char **text) {
    const char *at = *text + strspn(*text, SPACES);
    bool is_chain = skip_word(&at, "chain:");
    if (is_chain || skip_word(&at, "rows:")) {
        *text = at;
        return is_chain ? EVERY_CHAIN : EVERY_ROWS;
    }
    if (!skip_word(&at, "product ") && !skip_word(&at, "chain "))
        skip_word(&at, "rows ");
    int64_t position = read_number(&at);
    if (position < 0 || *at != ':')
        return EVERY_PRODUCT;
    *text = at + 1;
    return (int)position;
}

static bool has_plan(const struct kernel *kernel) {
    return kernel->kind == KERNEL_MATMUL || kernel->kind == KERNEL_CHAIN ||
           kernel->kind == KERNEL_ROWS;
}

const char *plan_subject(const struct kernel *kernel) {
    return kernel->kind == KERNEL_MATMUL ? "product" : kernel_name(kernel);
}

static bool read_setting(struct context *context, const char *word, size_t length,
                         const char **values) {
    struct text names = {0};
    for (int i = 0; i < FIELD_COUNT; i++) {
        size_t own = strlen(plan_fields[i].name);
        if (own < length && memcmp(word, plan_fields[i].name, own) == 0 && word[own] == '=') {
            values[i] = formatted(context, "%.*s", (int)(length - own - 1), word + own + 1);
            return true;
        }
        append(context, &names, "%s%s", i ? ", " : "", plan_fields[i].name);
    }
    fail(context, FAILURE_INVALID, "plan: `%.*s` is not FIELD=VALUE for one of %s", (int)length,
         word, names.bytes);
    return false;
}

// Reads the rest of a part, and its end.
static bool read_settings(struct context *context, const char **text, const char **values) {
    for (size_t length; (length = strcspn(*text += strspn(*text, SPACES), SPACES BREAKS)) > 0;
         *text += length)
        if (!read_setting(context, *text, length, values))
            return false;
    *text += **text != '\0';
    return true;
}

bool check_plan_requests(const struct plan *plan, const char *text) {
    struct context *context = plan->graph->context;
    while (text && *text) {
        const char *values[FIELD_COUNT];
        int position = read_position(&text);
        if (position >= plan->kernels.count ||
            (position >= 0 && !has_plan(plan->kernels.items[position]))) {
            fail(context, FAILURE_INVALID,
                 "plan: the graph has no product, chain or rows kernel %d", position);
            return false;
        }
        if (!read_settings(context, &text, values))
            return false;
    }
    return true;
}

struct plan_request plan_request_for(struct context *context, const char *text,
                                     const struct kernel *kernel) {
    struct plan_request request = {context, kernel}, others;
    int every = kernel->kind == KERNEL_CHAIN  ? EVERY_CHAIN
                : kernel->kind == KERNEL_ROWS ? EVERY_ROWS
                                              : EVERY_PRODUCT;
    while (text && *text) {
        int own = read_position(&text);
        bool applies = own == every || own == kernel->position;
        read_settings(context, &text, applies ? request.values : others.values);
    }
    return request;
}

void require_possible(const struct plan_request *request, enum plan_field field, bool is_possible,
                      const char *reason) {
    if (request->values[field] && !is_possible)
        abandon(request->context, FAILURE_INVALID, "plan: %s %d cannot have %s=%s: %s",
                plan_subject(request->kernel), request->kernel->position, plan_fields[field].name,
                request->values[field], reason);
}

int requested_word(const struct plan_request *request, enum plan_field field, int usual) {
    const char *const *words = plan_fields[field].words;
    struct text expected = {0};
    for (int i = 0; request->values[field] && words[i]; i++) {
        if (strcmp(words[i], request->values[field]) == 0)
            return i;
        append(request->context, &expected, "%s%s", i ? " or " : "expected ", words[i]);
    }
    require_possible(request, field, false, expected.bytes);
    return usual;
}

int64_t requested_number(const struct plan_request *request, enum plan_field field, int64_t usual) {
    const char *text = request->values[field];
    if (!text)
        return usual;
    int64_t number = read_number(&text);
    require_possible(request, field, number >= 0 && !*text, "expected a number from 0 to 2^24");
    return number;
}

void requested_sizes(const struct plan_request *request, enum plan_field field, int64_t *sizes,
                     int count) {
    const char *text = request->values[field];
    for (int i = 0; text && i < count; i++, text++) {
        sizes[i] = skip_word(&text, "auto") ? sizes[i] : read_positive(&text);
        require_possible(request, field, sizes[i] >= 0 && *text == (i < count - 1 ? 'x' : '\0'),
                         formatted(request->context,
                                   "expected %d numbers from 1 to 2^24, with x between", count));
    }
}

const struct instruction *requested_instruction(const struct plan_request *request,
                                                const struct target *target, enum dtype left,
                                                enum dtype right, bool in_groups) {
    const char *name = request->values[FIELD_INSTRUCTION];
    struct text names = {0};
    for (int i = 0; instruction_at(i); i++) {
        const struct instruction *each = instruction_at(i);
        if (!instruction_runs_on(each, target) ||
            !(in_groups ? instruction_multiplies_groups(each)
                        : instruction_multiplies(each, left, right)))
            continue;
        if (!name || strcmp(name, each->name) == 0)
            return each;
        append(request->context, &names, " %s", each->name);
    }
    if (name)
        require_possible(request, FIELD_INSTRUCTION, in_groups,
                         formatted(request->context, "on %s its types can use:%s", target->name,
                                   text_string(&names)));
    return NULL;
}

struct register_tile requested_tile(const struct plan_request *request,
                                    struct register_tile usual) {
    int64_t size[] = {usual.rows, usual.vectors};
    requested_sizes(request, FIELD_TILE, size, COUNT_OF(size));
    require_possible(request, FIELD_TILE,
                     size[0] <= most_tile_rows(usual.instruction) && size[1] <= MAX_TILE_VECTORS,
                     "a tile has at most 8 rows, or 32 with AMX, and 4 vectors");
    return (struct register_tile){usual.instruction, (int)size[0], (int)size[1], usual.lanes};
}
