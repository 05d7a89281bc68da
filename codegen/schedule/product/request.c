#include "codegen/schedule/product/request.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    EVERY_PRODUCT = -1,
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

// Reads the `product N:` that a part may start with.
static int read_position(const char **text) {
    const char *at = *text + strspn(*text, SPACES);
    if (strncmp(at, "product ", strlen("product ")) == 0)
        at += strlen("product ");
    int64_t position = read_number(&at);
    if (position < 0 || *at != ':')
        return EVERY_PRODUCT;
    *text = at + 1;
    return (int)position;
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
        if (position != EVERY_PRODUCT && (position >= plan->kernels.count ||
                                          plan->kernels.items[position]->kind != KERNEL_MATMUL)) {
            fail(context, FAILURE_INVALID, "plan: the graph has no product %d", position);
            return false;
        }
        if (!read_settings(context, &text, values))
            return false;
    }
    return true;
}

struct plan_request plan_request_for(struct context *context, const char *text, int position) {
    struct plan_request request = {context, position}, others;
    while (text && *text) {
        int own = read_position(&text);
        bool applies = own == EVERY_PRODUCT || own == position;
        read_settings(context, &text, applies ? request.values : others.values);
    }
    return request;
}

void require_possible(const struct plan_request *request, enum plan_field field, bool is_possible,
                      const char *reason) {
    if (request->values[field] && !is_possible)
        abandon(request->context, FAILURE_INVALID, "plan: product %d cannot have %s=%s: %s",
                request->position, plan_fields[field].name, request->values[field], reason);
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
        sizes[i] = read_number(&text);
        require_possible(request, field, sizes[i] > 0 && *text == (i < count - 1 ? 'x' : '\0'),
                         formatted(request->context,
                                   "expected %d numbers from 1 to 2^24, with x between", count));
    }
}
