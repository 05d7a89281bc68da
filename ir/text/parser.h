// From tokens to syntax trees. An error abandons the work.
#pragma once

#include "ir/text/lexer.h"

struct parser {
    struct context *context;
    struct lexer lexer;
    int nesting;
};

extern const char *const role_names[ROLE_COUNT];

struct parser parser_start(struct context *context, const char *text, size_t size,
                           const char *name);

static inline const struct token *current(const struct parser *parser) {
    return &parser->lexer.token;
}

// The token after the current one.
struct token peek(const struct parser *parser);
// Takes the current token if it has that spelling. The second does so only within a line.
bool take(struct parser *parser, const char *spelling);
bool take_in_line(struct parser *parser, const char *spelling);
// Takes a word that starts a statement, unless it is a name being bound.
bool take_keyword(struct parser *parser, const char *word);
void expect(struct parser *parser, const char *spelling);
_Noreturn void reject_token(struct parser *parser, const char *expected);
// Counts one more level of recursion, which the caller undoes.
void nest(struct parser *parser);

bool at_name(const struct parser *parser);
const char *parse_name(struct parser *parser);
// One or more, with commas between.
name_list parse_names(struct parser *parser);
struct expression *new_expression(struct context *context, enum expression_kind kind,
                                  struct position position);
struct expression *parse_expression(struct parser *parser);
// Several expressions with commas between give a list.
struct expression *parse_expressions(struct parser *parser);
// A list in square brackets, and nothing after it.
struct expression *parse_shape(struct parser *parser);

// The line `gradfuse 1`.
void parse_version(struct parser *parser);
struct type_syntax *parse_type(struct parser *parser);
// Whether the next tokens are `name =` or `name,`.
bool at_binding(const struct parser *parser);
// Whether the current token is still in the block whose header's line has that indent.
bool in_block(const struct parser *parser, int indent);
void end_statement(struct parser *parser);
// A binding, `return`, `require` or `if`, with whatever ends it.
struct syntax_statement parse_statement(struct parser *parser);
// A `def` or `inline def`, or NULL if none starts here.
struct definition *parse_definition(struct parser *parser);
