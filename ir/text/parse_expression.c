// Expressions, by precedence climbing. Operators become calls.
#include "ir/text/parser.h"

#include <math.h>
#include <string.h>

enum precedence {
    LEVEL_OR = 1,
    LEVEL_AND,
    LEVEL_NOT,
    LEVEL_COMPARISON,
    LEVEL_BIT_OR,
    LEVEL_BIT_XOR,
    LEVEL_BIT_AND,
    LEVEL_SHIFT,
    LEVEL_SUM,
    LEVEL_PRODUCT,
    LEVEL_UNARY,
    LEVEL_POWER,
};

static const struct infix {
    const char *spelling;
    const char *callee;
    enum precedence level;
    bool swapped;
} infixes[] = {
    {"+", "add", LEVEL_SUM, false},           {"-", "sub", LEVEL_SUM, false},
    {"*", "mul", LEVEL_PRODUCT, false},       {"/", "div", LEVEL_PRODUCT, false},
    {"//", "//", LEVEL_PRODUCT, false},       {"%", "mod", LEVEL_PRODUCT, false},
    {"**", "pow", LEVEL_POWER, false},        {"&", "and", LEVEL_BIT_AND, false},
    {"^", "xor", LEVEL_BIT_XOR, false},       {"|", "or", LEVEL_BIT_OR, false},
    {"<<", "left_shift", LEVEL_SHIFT, false}, {">>", "right_shift", LEVEL_SHIFT, false},
    {"==", "eq", LEVEL_COMPARISON, false},    {"!=", "ne", LEVEL_COMPARISON, false},
    {"<", "lt", LEVEL_COMPARISON, false},     {"<=", "le", LEVEL_COMPARISON, false},
    {">", "lt", LEVEL_COMPARISON, true},      {">=", "le", LEVEL_COMPARISON, true},
    {"in", "in", LEVEL_COMPARISON, false},    {"not", "not in", LEVEL_COMPARISON, false},
    {"and", NULL, LEVEL_AND, false},          {"or", NULL, LEVEL_OR, false},
};

static struct expression *parse_operators(struct parser *parser, int level);

struct expression *new_expression(struct context *context, enum expression_kind kind,
                                  struct position position) {
    struct expression *expression = NEW(context, struct expression, 1);
    expression->kind = kind;
    expression->position = position;
    return expression;
}

static void add_item(struct parser *parser, struct expression *parent, struct expression *item) {
    PUSH(parser->context, parent->items, item);
    if (item && item->height >= parent->height)
        parent->height = item->height + 1;
    if (parent->height > TEXT_MAX_NESTING)
        reject_at(parser->context, FAILURE_LIMIT, parent->position,
                  "this is nested deeper than the limit of %d; name a part of it",
                  TEXT_MAX_NESTING);
}

static struct expression *new_call(struct parser *parser, struct position position,
                                   const char *name, struct expression *a, struct expression *b) {
    struct expression *call = new_expression(parser->context, EXPRESSION_CALL, position);
    call->name = name;
    call->builtin = true;
    add_item(parser, call, a);
    if (b)
        add_item(parser, call, b);
    return call;
}

// Takes the comma after an item, unless the brackets opened at `opened` close here.
static void end_item(struct parser *parser, const char *close, struct position opened) {
    if (take(parser, ",") || token_is(current(parser), close))
        return;
    if (current(parser)->position.line == opened.line)
        reject_token(parser, formatted(parser->context, "`,` or `%s`", close));
    reject_token(parser, formatted(parser->context, "`,` or the `%s` for the bracket on line %d",
                                   close, opened.line));
}

static void parse_arguments(struct parser *parser, struct expression *call) {
    expect(parser, "(");
    while (!take(parser, ")")) {
        if (call->kind == EXPRESSION_REGION && take(parser, "...")) {
            call->integer = 1;
            expect(parser, ")");
            return;
        }
        const char *keyword = NULL;
        if (call->kind == EXPRESSION_CALL && at_name(parser)) {
            struct token next = peek(parser);
            if (token_is(&next, "=")) {
                keyword = parse_name(parser);
                expect(parser, "=");
            }
        }
        struct expression *argument = parse_expression(parser);
        argument->keyword = keyword;
        add_item(parser, call, argument);
        end_item(parser, ")", call->position);
    }
}

static struct expression *parse_list(struct parser *parser, struct position position) {
    struct expression *list = new_expression(parser->context, EXPRESSION_LIST, position);
    while (!take(parser, "]")) {
        add_item(parser, list, parse_expression(parser));
        if (list->items.count == 1 && take(parser, "for")) {
            list->kind = EXPRESSION_COMPREHENSION;
            list->name = parse_name(parser);
            expect(parser, "in");
            add_item(parser, list, parse_operators(parser, LEVEL_OR));
            add_item(parser, list, take(parser, "if") ? parse_operators(parser, LEVEL_OR) : NULL);
            expect(parser, "]");
            break;
        }
        end_item(parser, "]", position);
    }
    return list;
}

struct expression *parse_shape(struct parser *parser) {
    struct position position = current(parser)->position;
    if (!take_in_line(parser, "["))
        reject_token(parser, "a shape such as [4, 8], or [] for a scalar");
    return parse_list(parser, position);
}

static bool at_arguments(const struct parser *parser) {
    return token_is(current(parser), "(") && !current(parser)->starts_line;
}

// A constant or a dtype, in `result`. False if the current token is neither.
static bool parse_literal(struct parser *parser, struct expression *result) {
    const struct token *token = current(parser);
    enum dtype dtype;
    if (token->kind == TOKEN_INTEGER) {
        result->kind = EXPRESSION_INTEGER;
        result->integer = token->integer;
    } else if (token->kind == TOKEN_OPERAND) {
        result->kind = EXPRESSION_NAME;
        result->name = formatted(parser->context, "$%lld", (long long)token->integer);
    } else if (token->kind == TOKEN_REAL || token_is(token, "inf") || token_is(token, "nan")) {
        result->kind = EXPRESSION_REAL;
        result->real = token->kind == TOKEN_REAL ? token->real
                       : token_is(token, "inf")  ? INFINITY
                                                 : NAN;
    } else if (token->kind == TOKEN_TEXT) {
        result->kind = EXPRESSION_TEXT;
        result->name = token->text;
    } else if (token_is(token, "true") || token_is(token, "false")) {
        result->kind = EXPRESSION_BOOL;
        result->integer = token_is(token, "true");
    } else if (token->kind == TOKEN_WORD && dtype_from_name(token->start, token->length, &dtype)) {
        result->kind = EXPRESSION_DTYPE;
        result->integer = dtype;
    } else if (!token_is(token, "none")) {
        return false;
    }
    lexer_advance(&parser->lexer);
    return true;
}

// Takes `builtin.`, which a call must follow.
static bool take_builtin_prefix(struct parser *parser) {
    if (!token_is(current(parser), "builtin"))
        return false;
    struct token next = peek(parser);
    return token_is(&next, ".") && take(parser, "builtin") && take(parser, ".");
}

static struct expression *parse_primary(struct parser *parser) {
    struct position position = current(parser)->position;
    if (take(parser, "["))
        return parse_list(parser, position);
    if (take(parser, "(")) {
        struct expression *inner = parse_expressions(parser);
        expect(parser, ")");
        return inner;
    }
    struct expression *result = new_expression(parser->context, EXPRESSION_NONE, position);
    result->builtin = take_builtin_prefix(parser);
    if (result->builtin || at_name(parser)) {
        result->name = parse_name(parser);
        result->kind = result->builtin || at_arguments(parser) ? EXPRESSION_CALL : EXPRESSION_NAME;
    } else if (take(parser, "@")) {
        result->kind = EXPRESSION_REGION;
        result->name = parse_name(parser);
    } else if (token_is(current(parser), "and") || token_is(current(parser), "or")) {
        result->kind = EXPRESSION_CALL;
        result->builtin = true;
        result->name = token_is(current(parser), "and") ? "and" : "or";
        lexer_advance(&parser->lexer);
    } else if (!parse_literal(parser, result)) {
        reject_token(parser, "an expression");
    }
    if (result->kind == EXPRESSION_CALL || result->kind == EXPRESSION_REGION)
        parse_arguments(parser, result);
    if (result->kind == EXPRESSION_DTYPE && at_arguments(parser))
        return new_call(parser, position, "cast", parse_primary(parser), result);
    return result;
}

// One end of a range, which is `none` when it is left out.
static struct expression *parse_bound(struct parser *parser, const char *follower) {
    if (token_is(current(parser), follower))
        return new_expression(parser->context, EXPRESSION_NONE, current(parser)->position);
    return parse_expression(parser);
}

static struct expression *parse_subscripts(struct parser *parser) {
    struct expression *result = parse_primary(parser);
    struct position position = current(parser)->position;
    while (take_in_line(parser, "[")) {
        result = new_call(parser, position, "[]", result, parse_bound(parser, ":"));
        if (take(parser, ":")) {
            result->name = "[:]";
            add_item(parser, result, parse_bound(parser, "]"));
        }
        expect(parser, "]");
    }
    return result;
}

static const struct infix *current_infix(const struct parser *parser) {
    const struct token *token = current(parser);
    for (int i = 0; i < COUNT_OF(infixes) && !token->starts_line; i++)
        if (token->length > 0 && token->start[0] == infixes[i].spelling[0] &&
            token_is(token, infixes[i].spelling))
            return &infixes[i];
    return NULL;
}

// What follows `not`. It is an operator and also a primitive's name, so `not(a) & b` could be read
// in two ways.
static struct expression *parse_negated(struct parser *parser) {
    if (!token_is(current(parser), "("))
        return parse_operators(parser, LEVEL_NOT);
    struct expression *operand = parse_subscripts(parser);
    const struct infix *next = current_infix(parser);
    if (next && next->level > LEVEL_NOT)
        reject_at(parser->context, FAILURE_INVALID, current(parser)->position,
                  "it is unclear how far `not` reaches; put all that it negates in its "
                  "parentheses, or write ~(a) for the first part alone");
    return operand;
}

static struct expression *parse_unary(struct parser *parser) {
    struct position position = current(parser)->position;
    if (take(parser, "not"))
        return new_call(parser, position, "not", parse_negated(parser), NULL);
    if (take(parser, "~"))
        return new_call(parser, position, "not", parse_operators(parser, LEVEL_UNARY), NULL);
    if (!take(parser, "-"))
        return parse_subscripts(parser);
    struct expression *operand = parse_operators(parser, LEVEL_UNARY);
    if (operand->kind == EXPRESSION_INTEGER)
        operand->integer = -operand->integer;
    else if (operand->kind == EXPRESSION_REAL)
        operand->real = -operand->real;
    else
        return new_call(parser, position, "neg", operand, NULL);
    operand->position = position;
    return operand;
}

static struct expression *parse_operators(struct parser *parser, int level) {
    nest(parser);
    struct expression *left = parse_unary(parser);
    bool compared = false;
    for (const struct infix *infix = current_infix(parser); infix && (int)infix->level >= level;
         infix = current_infix(parser)) {
        struct position position = current(parser)->position;
        if (compared && infix->level == LEVEL_COMPARISON)
            reject_at(parser->context, FAILURE_INVALID, position,
                      "comparisons do not chain; write (a < b) & (c < d), with parentheses");
        compared = infix->level == LEVEL_COMPARISON;
        lexer_advance(&parser->lexer);
        if (strcmp(infix->spelling, "not") == 0)
            expect(parser, "in");
        struct expression *right = parse_operators(
            parser, infix->level == LEVEL_POWER ? LEVEL_UNARY : (int)infix->level + 1);
        left = infix->swapped ? new_call(parser, position, infix->callee, right, left)
                              : new_call(parser, position, infix->callee, left, right);
        if (!infix->callee)
            left->kind = infix->level == LEVEL_AND ? EXPRESSION_AND : EXPRESSION_OR;
    }
    parser->nesting--;
    return left;
}

struct expression *parse_expression(struct parser *parser) {
    struct expression *value = parse_operators(parser, LEVEL_OR);
    struct position position = current(parser)->position;
    if (!take_in_line(parser, "if"))
        return value;
    nest(parser);
    struct expression *choice = new_expression(parser->context, EXPRESSION_CONDITIONAL, position);
    add_item(parser, choice, parse_operators(parser, LEVEL_OR));
    add_item(parser, choice, value);
    expect(parser, "else");
    add_item(parser, choice, parse_expression(parser));
    parser->nesting--;
    return choice;
}

struct expression *parse_expressions(struct parser *parser) {
    struct expression *first = parse_expression(parser);
    if (!take_in_line(parser, ","))
        return first;
    struct expression *list = new_expression(parser->context, EXPRESSION_LIST, first->position);
    add_item(parser, list, first);
    do
        add_item(parser, list, parse_expression(parser));
    while (take_in_line(parser, ","));
    return list;
}
