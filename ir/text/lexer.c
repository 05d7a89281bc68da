#include "ir/text/lexer.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    TAB_WIDTH = 8,
    MAX_NUMBER_LENGTH = 1024
};

static const char byte_order_mark[] = "\xef\xbb\xbf";
static const char no_break_space[] = "\xc2\xa0";

const char *position_text(struct context *context, struct position position) {
    return formatted(context, "%s:%d:%d", position.file, position.line, position.column);
}

void reject_at(struct context *context, enum failure failure, struct position position,
               const char *format, ...) {
    char cause[sizeof context->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (position.file)
        context->place = position_text(context, position);
    abandon(context, failure, "%s", cause);
}

int character_length(const char *text, size_t size) {
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80)
        return 1;
    int length = bytes[0] < 0xc2 ? 0 : bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    if (length == 0 || (size_t)length > size || bytes[0] > 0xf4)
        return 0;
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
    return overlong || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : length;
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool has_prefix(const char *text, const char *end, const char *prefix) {
    size_t length = strlen(prefix);
    return (size_t)(end - text) >= length && memcmp(text, prefix, length) == 0;
}

// The bytes of the character at `text` if it can be part of a word, or else 0.
static int word_character(const char *text, const char *end) {
    if (text == end)
        return 0;
    if ((unsigned char)*text < 0x80)
        return is_digit(*text) || *text == '_' || ((*text | 0x20) >= 'a' && (*text | 0x20) <= 'z');
    if (has_prefix(text, end, no_break_space) || has_prefix(text, end, byte_order_mark))
        return 0;
    return character_length(text, (size_t)(end - text));
}

static const char *word_end(const char *text, const char *end) {
    for (int length = word_character(text, end); length; length = word_character(text, end))
        text += length;
    return text;
}

// The list is part of the format's version: one more, even a new dtype, would break a file that has
// it as a name. So in an expression, a later dtype will have to follow `builtin.`.
bool is_reserved_word(const char *word, size_t length) {
    static const char *const reserved[] = {
        "and", "else", "false", "for", "if",  "in",   "inf", "nan",     "none",    "not",
        "or",  "true", "when",  "f64", "f32", "bf16", "f16", "f8_e4m3", "f8_e5m2", "s64",
        "u64", "s32",  "u32",   "s8",  "u8",  "s4",   "u4",  "bool"};
    for (int i = 0; i < COUNT_OF(reserved); i++)
        if (reserved[i][0] == word[0] && strlen(reserved[i]) == length &&
            memcmp(reserved[i], word, length) == 0)
            return true;
    return false;
}

const char *text_quote_name(struct context *context, const char *name) {
    size_t length = strlen(name);
    bool plain = length > 0 && !is_digit(name[0]) &&
                 word_end(name, name + length) == name + length && !is_reserved_word(name, length);
    return plain ? name : quoted_spelling(context, name, '`');
}

bool token_is(const struct token *token, const char *spelling) {
    return (token->kind == TOKEN_WORD || token->kind == TOKEN_PUNCTUATION) &&
           token->start[0] == spelling[0] && strlen(spelling) == token->length &&
           memcmp(token->start, spelling, token->length) == 0;
}

// Moves along the line.
static void skip_to(struct lexer *lexer, const char *next) {
    for (; lexer->next < next; lexer->next++)
        lexer->position.column += (*lexer->next & 0xc0) != 0x80;
}

static bool is_line_break(char c) {
    return c == '\n' || c == '\r';
}

// Skips spaces, comments and line breaks, noting in the token whether it starts a line.
static void skip_space(struct lexer *lexer) {
    struct token *token = &lexer->token;
    while (lexer->next < lexer->end) {
        char c = *lexer->next;
        if (is_line_break(c)) {
            lexer->next += has_prefix(lexer->next, lexer->end, "\r\n") ? 2 : 1;
            lexer->position.line++;
            lexer->position.column = 1;
            if (lexer->brackets == 0) {
                token->starts_line = true;
                token->indent = 0;
            }
        } else if (c == '#') {
            while (lexer->next < lexer->end && !is_line_break(*lexer->next))
                skip_to(lexer, lexer->next + 1);
        } else if (c == ' ' || c == '\t' || has_prefix(lexer->next, lexer->end, no_break_space)) {
            if (token->starts_line && token->indent < TEXT_MAX_BYTES)
                token->indent += c == '\t' ? TAB_WIDTH - token->indent % TAB_WIDTH : 1;
            skip_to(lexer, lexer->next + (c == ' ' || c == '\t' ? 1 : 2));
        } else {
            return;
        }
    }
}

static int64_t read_digits(struct lexer *lexer, const char *start, const char *end, int base) {
    int64_t value = 0;
    for (const char *at = start; at < end; at++) {
        int digit = is_digit(*at) ? *at - '0' : (*at | 0x20) - 'a' + 10;
        if (__builtin_mul_overflow(value, base, &value) ||
            __builtin_add_overflow(value, digit, &value))
            reject_at(lexer->context, FAILURE_INVALID, lexer->position,
                      "this integer does not fit in 64 bits");
    }
    return value;
}

static const char *number_end(const char *start, const char *end, bool hexadecimal) {
    const char *at = start + 1;
    while (at < end && at - start < MAX_NUMBER_LENGTH) {
        bool sign = (*at == '+' || *at == '-') && (at[-1] | 0x20) == (hexadecimal ? 'p' : 'e');
        if (!sign && *at != '.' && word_character(at, end) != 1)
            break;
        at++;
    }
    return at;
}

static void read_number(struct lexer *lexer) {
    const char *start = lexer->next;
    bool hexadecimal = has_prefix(start, lexer->end, "0x") || has_prefix(start, lexer->end, "0X");
    const char *end = number_end(start, lexer->end, hexadecimal);
    char text[MAX_NUMBER_LENGTH + 1];
    size_t length = (size_t)(end - start), prefix = hexadecimal ? 2 : 0;
    memcpy(text, start, length);
    text[length] = '\0';
    size_t digits = strspn(text + prefix, hexadecimal ? "0123456789abcdefABCDEF" : "0123456789");
    if (digits > 0 && prefix + digits == length) {
        lexer->token.kind = TOKEN_INTEGER;
        lexer->token.integer = read_digits(lexer, start + prefix, end, hexadecimal ? 16 : 10);
    } else {
        char *rest;
        lexer->token.kind = TOKEN_REAL;
        lexer->token.real = real_parse(text, &rest);
        if (*rest || length == MAX_NUMBER_LENGTH)
            reject_at(lexer->context, FAILURE_INVALID, lexer->position, "`%.40s` is not a number",
                      text);
        if (isinf(lexer->token.real))
            reject_at(lexer->context, FAILURE_INVALID, lexer->position,
                      "%.40s is too large for f64; infinity is `inf`", text);
    }
    skip_to(lexer, end);
}

// Reads the escape that follows a backslash, which `close` bounds.
static char read_escape(struct lexer *lexer, const char *close) {
    const char *at = lexer->next + 1;
    if (*at == '\\' || *at == '"' || *at == '`') {
        skip_to(lexer, at + 1);
        return *at;
    }
    const char *digits = "0123456789abcdefABCDEF";
    if (*at != 'x' || close - at < 3 || !at[1] || !at[2] || !strchr(digits, at[1]) ||
        !strchr(digits, at[2]) || (at[1] == '0' && at[2] == '0'))
        reject_at(lexer->context, FAILURE_INVALID, lexer->position,
                  "unknown escape; expected \\\\, a quote, or \\x01 to \\xff");
    char byte = (char)read_digits(lexer, at + 1, at + 3, 16);
    skip_to(lexer, at + 3);
    return byte;
}

static void read_quoted(struct lexer *lexer) {
    char quote = *lexer->next;
    const char *close = lexer->next + 1;
    while (close < lexer->end && *close != quote && *close && !is_line_break(*close))
        close += *close == '\\' && close + 1 < lexer->end ? 2 : 1;
    if (close == lexer->end || *close != quote)
        reject_at(lexer->context, FAILURE_INVALID, lexer->position,
                  "this %c is not closed on its line", quote);
    char *text = NEW(lexer->context, char, close - lexer->next), *out = text;
    skip_to(lexer, lexer->next + 1);
    while (lexer->next < close) {
        if (*lexer->next == '\\') {
            *out++ = read_escape(lexer, close);
        } else {
            *out++ = *lexer->next;
            skip_to(lexer, lexer->next + 1);
        }
    }
    skip_to(lexer, close + 1);
    lexer->token.kind = quote == '"' ? TOKEN_TEXT : TOKEN_QUOTED_NAME;
    lexer->token.text = text;
}

static void read_operand(struct lexer *lexer) {
    const char *end = lexer->next + 1;
    while (end < lexer->end && is_digit(*end))
        end++;
    if (end == lexer->next + 1)
        reject_at(lexer->context, FAILURE_INVALID, lexer->position, "expected a number after `$`");
    lexer->token.kind = TOKEN_OPERAND;
    lexer->token.integer = read_digits(lexer, lexer->next + 1, end, 10);
    skip_to(lexer, end);
}

static void read_punctuation(struct lexer *lexer) {
    static const char *const long_ones[] = {
        "...", "**", "//", "==", "!=", "<=", ">=", "=>", "<<", ">>"};
    char c = *lexer->next;
    size_t length = c && strchr("()[],:;=+-*/%<>&|^~?@.", c) ? 1 : 0;
    for (int i = 0; i < COUNT_OF(long_ones); i++)
        if (long_ones[i][0] == c && has_prefix(lexer->next, lexer->end, long_ones[i]))
            length = strlen(long_ones[i]);
    if (length == 0 && c > ' ' && c < '\x7f')
        reject_at(lexer->context, FAILURE_INVALID, lexer->position, "unexpected character `%c`", c);
    if (length == 0)
        reject_at(lexer->context, FAILURE_INVALID, lexer->position,
                  "unexpected byte 0x%02x; expected UTF-8 text", (unsigned char)c);
    if (c == '(' || c == '[')
        lexer->brackets++;
    else if ((c == ')' || c == ']') && lexer->brackets > 0)
        lexer->brackets--;
    lexer->token.kind = TOKEN_PUNCTUATION;
    skip_to(lexer, lexer->next + length);
}

static void read_token(struct lexer *lexer) {
    skip_space(lexer);
    struct token *token = &lexer->token;
    const char *at = lexer->next;
    token->position = lexer->position;
    token->start = at;
    if (at == lexer->end) {
        token->kind = TOKEN_END;
    } else if (is_digit(*at) || (*at == '.' && at + 1 < lexer->end && is_digit(at[1]))) {
        read_number(lexer);
    } else if (word_character(at, lexer->end)) {
        token->kind = TOKEN_WORD;
        skip_to(lexer, word_end(at, lexer->end));
    } else if (*at == '"' || *at == '`') {
        read_quoted(lexer);
    } else if (*at == '$') {
        read_operand(lexer);
    } else {
        read_punctuation(lexer);
    }
    token->length = (size_t)(lexer->next - at);
}

void lexer_advance(struct lexer *lexer) {
    lexer->token.starts_line = false;
    read_token(lexer);
}

struct lexer lexer_start(struct context *context, const char *text, size_t size, const char *name) {
    struct lexer lexer = {.context = context, .next = text, .end = text + size};
    lexer.position = (struct position){duplicate_text(context, name), 1, 1};
    if (size > TEXT_MAX_BYTES)
        reject_at(context, FAILURE_LIMIT, lexer.position, "the text is over the limit of %d MiB",
                  TEXT_MAX_BYTES >> 20);
    if (has_prefix(text, lexer.end, byte_order_mark))
        lexer.next += strlen(byte_order_mark);
    lexer.token.starts_line = true;
    read_token(&lexer);
    return lexer;
}
