// Tokens, statements, types and definitions.
#include "ir/text/parser.h"

#include <string.h>

enum {
    MAX_PARAMETERS = 64
};

const char *const role_names[ROLE_COUNT] = {"data",      "positive", "probability", "fill",
                                            "statistic", "index",    "step"};

struct parser parser_start(struct context *context, const char *text, size_t size,
                           const char *name) {
    return (struct parser){.context = context, .lexer = lexer_start(context, text, size, name)};
}

struct token peek(const struct parser *parser) {
    struct lexer ahead = parser->lexer;
    lexer_advance(&ahead);
    return ahead.token;
}

bool take(struct parser *parser, const char *spelling) {
    if (!token_is(current(parser), spelling))
        return false;
    lexer_advance(&parser->lexer);
    return true;
}

bool take_in_line(struct parser *parser, const char *spelling) {
    return !current(parser)->starts_line && take(parser, spelling);
}

bool take_keyword(struct parser *parser, const char *word) {
    if (!token_is(current(parser), word))
        return false;
    struct token next = peek(parser);
    return !token_is(&next, "=") && !token_is(&next, ":") && !token_is(&next, ",") &&
           take(parser, word);
}

void reject_token(struct parser *parser, const char *expected) {
    enum {
        SHOWN = 40
    };
    const struct token *token = current(parser);
    if (token->kind == TOKEN_END)
        reject_at(parser->context, FAILURE_INVALID, token->position,
                  "expected %s, but the text ends", expected);
    size_t length = token->length < SHOWN ? token->length : SHOWN;
    while (length < token->length && length > 0 && (token->start[length] & 0xc0) == 0x80)
        length--;
    reject_at(parser->context, FAILURE_INVALID, token->position, "expected %s, but found `%.*s`",
              expected, (int)length, token->start);
}

void expect(struct parser *parser, const char *spelling) {
    if (!take(parser, spelling))
        reject_token(parser, formatted(parser->context, "`%s`", spelling));
}

void nest(struct parser *parser) {
    if (++parser->nesting > TEXT_MAX_NESTING)
        reject_at(parser->context, FAILURE_LIMIT, current(parser)->position,
                  "this is nested deeper than the limit of %d", TEXT_MAX_NESTING);
}

bool at_name(const struct parser *parser) {
    const struct token *token = current(parser);
    return token->kind == TOKEN_QUOTED_NAME ||
           (token->kind == TOKEN_WORD && !is_reserved_word(token->start, token->length));
}

const char *parse_name(struct parser *parser) {
    const struct token *token = current(parser);
    if (!at_name(parser)) {
        bool quotable = token->kind != TOKEN_END && token->kind != TOKEN_PUNCTUATION;
        reject_token(parser, quotable ? "a name (an unusual one goes in backquotes)" : "a name");
    }
    const char *name = token->text;
    if (token->kind == TOKEN_WORD)
        name = memcpy(NEW(parser->context, char, token->length + 1), token->start, token->length);
    lexer_advance(&parser->lexer);
    return name;
}

void parse_version(struct parser *parser) {
    if (!take(parser, "gradfuse"))
        reject_token(parser, "the line `gradfuse 1` first");
    const struct token *token = current(parser);
    if (token->kind != TOKEN_INTEGER || token->starts_line)
        reject_token(parser, "the format's version, as in `gradfuse 1`");
    if (token->integer != TEXT_VERSION)
        reject_at(parser->context, FAILURE_UNSUPPORTED, token->position,
                  "this file has version %lld of the format; expected %d",
                  (long long)token->integer, TEXT_VERSION);
    lexer_advance(&parser->lexer);
    end_statement(parser);
}

static enum role parse_role(struct parser *parser) {
    for (int role = 0; role < ROLE_COUNT; role++)
        if (take(parser, role_names[role]))
            return (enum role)role;
    reject_token(parser, "data, positive, probability, fill, statistic, index or step");
}

struct type_syntax *parse_type(struct parser *parser) {
    struct type_syntax *type = NEW(parser->context, struct type_syntax, 1);
    const struct token *token = current(parser);
    enum dtype dtype;
    type->dtype = new_expression(parser->context, EXPRESSION_DTYPE, token->position);
    if (token->kind == TOKEN_WORD && dtype_from_name(token->start, token->length, &dtype)) {
        type->dtype->integer = dtype;
        lexer_advance(&parser->lexer);
    } else if (at_name(parser)) {
        type->dtype->kind = EXPRESSION_NAME;
        type->dtype->name = parse_name(parser);
    } else {
        reject_token(parser, "a type such as f32[4, 8]");
    }
    type->shape = parse_shape(parser);
    for (bool has_role = false;;) {
        if (!type->strides && take_in_line(parser, "strides")) {
            type->strides = parse_expression(parser);
        } else if (!type->constant && take_in_line(parser, "constant")) {
            type->constant = true;
        } else if (!has_role && take_in_line(parser, "role")) {
            type->role = parse_role(parser);
            has_role = true;
        } else {
            return type;
        }
    }
}

bool at_binding(const struct parser *parser) {
    if (!at_name(parser))
        return false;
    struct token next = peek(parser);
    return token_is(&next, "=") || token_is(&next, ",");
}

bool in_block(const struct parser *parser, int indent) {
    const struct token *token = current(parser);
    return token->kind != TOKEN_END && (!token->starts_line || token->indent > indent);
}

void end_statement(struct parser *parser) {
    const struct token *token = current(parser);
    if (token->kind != TOKEN_END && !token->starts_line && !take(parser, ";"))
        reject_token(parser, "the end of the statement");
}

static syntax_block parse_block(struct parser *parser, int indent) {
    syntax_block statements = {0};
    expect(parser, ":");
    if (!in_block(parser, indent))
        reject_token(parser, "an indented block");
    while (in_block(parser, indent))
        PUSH(parser->context, statements, parse_statement(parser));
    return statements;
}

// What follows `if` or `elif`.
static struct syntax_statement parse_conditional(struct parser *parser, struct position position,
                                                 int indent) {
    nest(parser);
    struct syntax_statement statement = {.kind = SYNTAX_IF, .position = position};
    statement.value = parse_expression(parser);
    statement.then = parse_block(parser, indent);
    position = current(parser)->position;
    if (current(parser)->indent == indent) {
        if (take_keyword(parser, "elif"))
            PUSH(parser->context, statement.otherwise, parse_conditional(parser, position, indent));
        else if (take(parser, "else"))
            statement.otherwise = parse_block(parser, indent);
    }
    parser->nesting--;
    return statement;
}

name_list parse_names(struct parser *parser) {
    name_list names = {0};
    do
        PUSH(parser->context, names, parse_name(parser));
    while (take(parser, ","));
    return names;
}

// What follows `for`.
static struct syntax_statement parse_loop(struct parser *parser, struct position position,
                                          int indent) {
    nest(parser);
    struct syntax_statement loop = {SYNTAX_FOR, position, parse_names(parser)};
    expect(parser, "in");
    loop.value = parse_expression(parser);
    loop.then = parse_block(parser, indent);
    parser->nesting--;
    return loop;
}

struct syntax_statement parse_statement(struct parser *parser) {
    struct syntax_statement statement = {.position = current(parser)->position};
    int indent = current(parser)->indent;
    if (take(parser, "if"))
        return parse_conditional(parser, statement.position, indent);
    if (take(parser, "for"))
        return parse_loop(parser, statement.position, indent);
    if (take_keyword(parser, "return")) {
        statement.kind = SYNTAX_RETURN;
        statement.value = parse_expressions(parser);
    } else if (take_keyword(parser, "require")) {
        statement.kind = SYNTAX_REQUIRE;
        statement.value = parse_expression(parser);
        while (take_in_line(parser, ","))
            PUSH(parser->context, statement.message, parse_expression(parser));
    } else {
        if (!at_binding(parser))
            reject_token(parser, "`name = value`, `return`, `require`, `if` or `for`");
        statement.kind = SYNTAX_BIND;
        statement.names = parse_names(parser);
        expect(parser, "=");
        statement.value = parse_expressions(parser);
    }
    end_statement(parser);
    return statement;
}

static void parse_parameters(struct parser *parser, struct callee *callee) {
    LIST(struct parameter) parameters = {0};
    expect(parser, "(");
    while (!take(parser, ")")) {
        struct position position = current(parser)->position;
        struct parameter parameter = {.name = parse_name(parser)};
        for (int i = 0; i < parameters.count; i++)
            if (strcmp(parameters.items[i].name, parameter.name) == 0)
                reject_at(parser->context, FAILURE_INVALID, position,
                          "there is already a parameter `%s`", parameter.name);
        if (parameters.count == MAX_PARAMETERS)
            reject_at(parser->context, FAILURE_LIMIT, position,
                      "a definition has at most %d parameters", MAX_PARAMETERS);
        if (take(parser, "="))
            parameter.fallback = parse_expression(parser);
        PUSH(parser->context, parameters, parameter);
        if (!take(parser, ",") && !token_is(current(parser), ")"))
            reject_token(parser, "`,` or `)`");
    }
    callee->parameters = parameters.items;
    callee->parameter_count = parameters.count;
}

struct definition *parse_definition(struct parser *parser) {
    int indent = current(parser)->indent;
    bool inline_only = take_keyword(parser, "inline");
    if (inline_only)
        expect(parser, "def");
    else if (!take_keyword(parser, "def"))
        return NULL;
    struct definition *definition = NEW(parser->context, struct definition, 1);
    definition->inline_only = inline_only;
    definition->position = current(parser)->position;
    definition->callee = (struct callee){
        .kind = CALLEE_DEFINITION, .name = parse_name(parser), .definition = definition};
    parse_parameters(parser, &definition->callee);
    if (take(parser, "=")) {
        struct syntax_statement result = {.kind = SYNTAX_RETURN,
                                          .position = current(parser)->position};
        result.value = parse_expressions(parser);
        PUSH(parser->context, definition->body, result);
        end_statement(parser);
    } else if (token_is(current(parser), ":")) {
        definition->body = parse_block(parser, indent);
    } else {
        reject_token(parser, "`=` and an expression, or `:` and a block");
    }
    return definition;
}
