// Values as the language spells them.
#include "ir/text.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A host may have chosen a locale with a decimal comma. Gives the one to go back to.
static locale_t enter_plain_locale(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static void leave_plain_locale(locale_t previous) {
    locale_t plain = uselocale(previous);
    if (plain != previous)
        freelocale(plain);
}

double real_parse(const char *text, char **end) {
    locale_t previous = enter_plain_locale();
    double real = strtod(text, end);
    leave_plain_locale(previous);
    return real;
}

const char *real_spelling(struct context *context, double real, enum dtype dtype) {
    if (!isfinite(real))
        return isnan(real) ? "nan" : real > 0 ? "inf" : "-inf";
    char text[32];
    locale_t previous = enter_plain_locale();
    if (real == trunc(real) && fabs(real) < 1e6) {
        (void)snprintf(text, sizeof text, "%.0f", real);
    } else {
        for (int digits = 1; digits <= 17; digits++) {
            (void)snprintf(text, sizeof text, "%.*g", digits, real);
            union scalar read = {.real = strtod(text, NULL)};
            if (scalar_cast(DTYPE_F64, dtype, read).real == real)
                break;
        }
    }
    leave_plain_locale(previous);
    return formatted(context, "%s%s", text, strpbrk(text, ".e") ? "" : ".0");
}

const char *quoted_spelling(struct context *context, const char *text, char quote) {
    struct text quoted = {0};
    append(context, &quoted, "%c", quote);
    while (*text) {
        int length = character_length(text, strnlen(text, 4));
        if (*text == quote || *text == '\\')
            append(context, &quoted, "\\%c", *text);
        else if (length == 0 || (unsigned char)*text < ' ' || *text == '\x7f')
            append(context, &quoted, "\\x%02x", (unsigned char)*text);
        else
            append(context, &quoted, "%.*s", length, text);
        text += length ? length : 1;
    }
    append(context, &quoted, "%c", quote);
    return quoted.bytes;
}

static const char *dim_spelling(struct context *context, const struct graph *graph,
                                const struct dim *dim) {
    if (dim_is_constant(dim))
        return dim_text(context, dim, NULL);
    struct dim_words words = {
        graph->symbols.items,
        callee_title(context, graph->library, builtin_callee(graph->library, "min")),
        callee_title(context, graph->library, builtin_callee(graph->library, "max"))};
    const char *const *names = words.symbols;
    for (int i = 0; i < graph->symbols.count; i++) {
        if (text_quote_name(context, names[i]) == names[i])
            continue;
        const char **quoted = NEW(context, const char *, graph->symbols.count);
        for (int j = 0; j < graph->symbols.count; j++)
            quoted[j] = text_quote_name(context, names[j]);
        words.symbols = quoted;
        break;
    }
    return dim_text_in(context, dim, &words);
}

const char *value_spelling(struct context *context, const struct graph *graph, struct value value) {
    switch (value.kind) {
    case VALUE_NONE:
        return "none";
    case VALUE_TENSOR:
        return type_text(context, graph, value.node);
    case VALUE_BOOL:
        return value.truth ? "true" : "false";
    case VALUE_DIM:
        return dim_spelling(context, graph, value.dim);
    case VALUE_REAL:
        return real_spelling(context, value.real, DTYPE_F64);
    case VALUE_DTYPE:
        return dtype_table[value.dtype].name;
    case VALUE_TEXT:
        return quoted_spelling(context, value.text, '"');
    case VALUE_REGION:
        return "a region";
    case VALUE_LIST:
        break;
    }
    struct text text = {0};
    for (int i = 0; i < value.count; i++)
        append(context, &text, "%s%s", i ? ", " : "",
               value_spelling(context, graph, value.items[i]));
    return formatted(context, "[%s]", text_string(&text));
}
