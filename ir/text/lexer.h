// Splitting text into tokens. An error abandons the work.
#pragma once

#include "ir/text.h"

enum token_kind {
    TOKEN_END,
    TOKEN_WORD, // an identifier or a keyword
    TOKEN_QUOTED_NAME,
    TOKEN_INTEGER,
    TOKEN_REAL,
    TOKEN_TEXT,
    TOKEN_OPERAND,
    TOKEN_PUNCTUATION,
};

struct token {
    enum token_kind kind;
    struct position position;
    const char *start; // in the source
    size_t length;
    bool starts_line; // line breaks inside brackets do not count
    int indent;       // of its line
    union {
        int64_t integer;
        double real;
        const char *text; // between quotes, with escapes undone
    };
};

// A copy of a lexer can look ahead.
struct lexer {
    struct context *context;
    const char *next, *end;
    struct position position; // of `next`
    int brackets;
    struct token token; // the current one
};

// Reads the first token. `name` may be NULL, and then messages have no position.
struct lexer lexer_start(struct context *context, const char *text, size_t size, const char *name);
void lexer_advance(struct lexer *lexer);

// Whether the token is that unquoted word or that punctuation.
bool token_is(const struct token *token, const char *spelling);
// Whether a word can name a value only in backquotes.
bool is_reserved_word(const char *word, size_t length);

_Noreturn void reject_at(struct context *context, enum failure failure, struct position position,
                         const char *format, ...) PRINTF_LIKE(4, 5);
