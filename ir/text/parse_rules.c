// Rule files: gradients and rewrite rules, beside definitions.
#include "ir/text/link.h"
#include "ir/text/parser.h"

#include <string.h>

// What follows `sample`.
static struct sample parse_sample(struct parser *parser) {
    struct sample sample = {0};
    do {
        struct sample_item item = {.name = parse_name(parser)};
        if (take(parser, ":"))
            item.type = parse_type(parser);
        else if (take(parser, "="))
            item.value = parse_expression(parser);
        else
            reject_token(parser, "`:` and a type, or `=` and a value");
        PUSH(parser->context, sample.items, item);
    } while (take_in_line(parser, ","));
    end_statement(parser);
    return sample;
}

static struct gradient *parse_gradient(struct parser *parser, struct position position,
                                       int indent) {
    struct gradient *gradient = NEW(parser->context, struct gradient, 1);
    gradient->position = position;
    gradient->result = parse_name(parser);
    expect(parser, "=");
    gradient->call = parse_expression(parser);
    gradient->is_surrogate = take(parser, "surrogate");
    expect(parser, ":");
    if (!in_block(parser, indent))
        reject_token(parser, "an indented block");
    while (in_block(parser, indent)) {
        if (take_keyword(parser, "sample"))
            PUSH(parser->context, gradient->samples, parse_sample(parser));
        else
            PUSH(parser->context, gradient->body, parse_statement(parser));
    }
    return gradient;
}

static enum accuracy parse_accuracy(struct parser *parser) {
    for (int i = 0; i < COUNT_OF(accuracy_names); i++)
        if (take(parser, accuracy_names[i]))
            return (enum accuracy)i;
    reject_token(parser, "what the rule promises: exact, reassoc or approx");
}

static unsigned parse_phase(struct parser *parser) {
    for (int phase = 0; phase < PHASE_COUNT; phase++)
        if (phase_has_rules((enum pipeline_phase)phase) && take(parser, phase_names[phase]))
            return 1U << phase;
    reject_token(parser, "a phase of rules: simplify, layout, canonicalize, recover or fuse");
}

// Takes a guard, if one starts here.
static bool parse_guard(struct parser *parser, struct rule *rule) {
    struct syntax_statement guard = {.kind = SYNTAX_WHEN, .position = current(parser)->position};
    if (!take(parser, "when"))
        return false;
    guard.value = parse_expression(parser);
    PUSH(parser->context, rule->left, guard);
    return true;
}

static struct syntax_statement parse_match(struct parser *parser, const struct rule *rule) {
    struct syntax_statement match = {.kind = SYNTAX_MATCH, .position = current(parser)->position};
    struct token next = peek(parser);
    if (at_name(parser) && (token_is(&next, "=") || token_is(&next, "?"))) {
        PUSH(parser->context, match.names, parse_name(parser));
        match.optional = take(parser, "?");
        expect(parser, "=");
    } else {
        int index = rule->left.count;
        PUSH(parser->context, match.names,
             index ? formatted(parser->context, "_#root%d", index) : "_");
    }
    match.value = parse_expression(parser);
    return match;
}

static struct syntax_statement parse_let(struct parser *parser) {
    struct syntax_statement let = {.kind = SYNTAX_BIND, .position = current(parser)->position};
    let.names = parse_names(parser);
    expect(parser, "=");
    let.value = parse_expressions(parser);
    return let;
}

// Reads up to and including the arrow.
static void parse_left(struct parser *parser, struct rule *rule, int indent) {
    while (!take(parser, "=>")) {
        if (!in_block(parser, indent))
            reject_token(parser, rule->left.count ? "`=>` and a replacement" : "a pattern");
        if (take_keyword(parser, "sample")) {
            PUSH(parser->context, rule->samples, parse_sample(parser));
            continue;
        }
        if (take_keyword(parser, "let"))
            PUSH(parser->context, rule->left, parse_let(parser));
        else if (!parse_guard(parser, rule))
            PUSH(parser->context, rule->left, parse_match(parser, rule));
        if (!token_is(current(parser), "=>") && !token_is(current(parser), "when"))
            end_statement(parser);
    }
}

// A bare expression is left as a binding with no name, for linking to fill in.
static struct syntax_statement parse_replacement(struct parser *parser) {
    if (take_keyword(parser, "let") || at_binding(parser))
        return parse_let(parser);
    struct syntax_statement bare = {.kind = SYNTAX_BIND, .position = current(parser)->position};
    bare.value = parse_expression(parser);
    return bare;
}

static void parse_right(struct parser *parser, struct rule *rule, int indent) {
    while (in_block(parser, indent)) {
        if (take_keyword(parser, "sample")) {
            PUSH(parser->context, rule->samples, parse_sample(parser));
        } else if (token_is(current(parser), "if") || token_is(current(parser), "for") ||
                   token_is(current(parser), "require")) {
            PUSH(parser->context, rule->right, parse_statement(parser));
        } else {
            if (!parse_guard(parser, rule))
                PUSH(parser->context, rule->right, parse_replacement(parser));
            if (!token_is(current(parser), "when"))
                end_statement(parser);
        }
    }
    if (rule->right.count == 0)
        reject_token(parser, "a replacement after `=>`");
}

static struct rule *parse_rule(struct parser *parser, int indent) {
    struct rule *rule = NEW(parser->context, struct rule, 1);
    rule->position = current(parser)->position;
    rule->name = parse_name(parser);
    if (text_quote_name(parser->context, rule->name) != rule->name)
        reject_at(parser->context, FAILURE_INVALID, rule->position,
                  "a rule's name must be a plain identifier");
    rule->accuracy = parse_accuracy(parser);
    if (take(parser, "in")) {
        do
            rule->phases |= parse_phase(parser);
        while (take(parser, ","));
    } else {
        rule->phases = 1U << PHASE_SIMPLIFY;
    }
    expect(parser, ":");
    parse_left(parser, rule, indent);
    parse_right(parser, rule, indent);
    return rule;
}

struct rule_file {
    struct context *context;
    struct library *library;
    const char *text;
    size_t size;
    const char *name;
};

static void parse_rule_file(void *data) {
    const struct rule_file *file = data;
    struct context *context = file->context;
    struct parser parser = parser_start(context, file->text, file->size, file->name);
    parse_version(&parser);
    while (current(&parser)->kind != TOKEN_END) {
        struct token first = *current(&parser);
        struct definition *definition = parse_definition(&parser);
        if (definition)
            library_add_definition(context, file->library, definition, false);
        else if (take(&parser, "grad"))
            PUSH(context, file->library->gradients,
                 parse_gradient(&parser, first.position, first.indent));
        else if (take(&parser, "rule"))
            library_add_rule(context, file->library, parse_rule(&parser, first.indent));
        else
            reject_token(&parser, "`def`, `grad` or `rule`");
    }
    library_mix(file->library, file->text, file->size);
}

bool library_parse(struct context *context, struct library *library, const char *text, size_t size,
                   const char *name) {
    return guard_place(context, parse_rule_file,
                       &(struct rule_file){context, library, text, size, name});
}
