// The syntax tree of the language that .gf and .rules files share.
#pragma once

#include "ir/op.h"
#include "ir/value.h"

struct position {
    const char *file;
    int line, column; // from 1; columns count characters
};

// "file:line:column".
const char *position_text(struct context *context, struct position position);

enum parameter_kind {
    PARAMETER_ANY, // a definition's
    PARAMETER_TENSOR,
    PARAMETER_TENSORS, // a list of them
    PARAMETER_ATTRIBUTE,
};

struct parameter {
    const char *name;
    enum parameter_kind kind;
    int attribute;                     // of a primitive: which one of the node's
    const struct expression *fallback; // the default, or NULL
};

enum callee_kind {
    CALLEE_PRIMITIVE,
    CALLEE_DEFINITION,
    CALLEE_FUNCTION, // works at compile time, such as shape() or range()
};

struct library;
struct machine;

// Anything that can be called.
struct callee {
    enum callee_kind kind;
    const char *name;
    const struct parameter *parameters;
    int parameter_count;
    union {
        enum op op;
        const struct definition *definition;
        struct value (*function)(struct machine *machine, const struct value *arguments);
    };
};

enum expression_kind {
    EXPRESSION_NONE,
    EXPRESSION_BOOL,    // `integer`
    EXPRESSION_INTEGER, // `integer`
    EXPRESSION_REAL,    // `real`
    EXPRESSION_DTYPE,   // `integer`
    EXPRESSION_TEXT,    // `name`
    EXPRESSION_NAME,    // `name`
    EXPRESSION_LIST,    // [items]
    // name(items). Operators, subscripts and f32(x) are calls too. Once linked, there is one item
    // for each parameter of `callee`, which is NULL where the default is meant.
    EXPRESSION_CALL,
    EXPRESSION_REGION,        // @name(items), with `integer` set for a final `...`
    EXPRESSION_AND,           // items[0] and items[1]
    EXPRESSION_OR,            // items[0] or items[1]
    EXPRESSION_CONDITIONAL,   // items[1] if items[0] else items[2]
    EXPRESSION_COMPREHENSION, // [items[0] for name in items[1] if items[2]]; items[2] may be NULL
};

typedef LIST(struct expression *) expression_list;
typedef LIST(const char *) name_list;

struct expression {
    enum expression_kind kind;
    int height;    // of the tree from here down
    bool computed; // a part of a pattern that is evaluated and compared, not taken apart
    bool builtin;  // a call that no added definition can hide: an operator, or `builtin.name(...)`
    struct position position;
    const struct library *library; // that a call or region was linked with
    const char *name;
    const char *keyword; // of an argument that is given by name
    union {
        int64_t integer;
        double real;
        const struct callee *callee;
    };
    expression_list items;
};

// `dtype[shape] strides [...] constant role positive`.
struct type_syntax {
    struct expression *dtype, *shape, *strides; // `strides` may be NULL
    bool constant;
    enum role role;
};

// One item of a `sample` line: `name: type` or `name = value`.
struct sample_item {
    const char *name;
    const struct type_syntax *type;
    struct expression *value;
};

// How the checker can fill in variables. Names that a sample leaves free stand for extents.
struct sample {
    LIST(struct sample_item) items;
};

typedef LIST(struct sample) sample_list;

enum syntax_statement_kind {
    SYNTAX_BIND,    // names = value
    SYNTAX_RETURN,  // return value
    SYNTAX_REQUIRE, // require value, message
    SYNTAX_IF,      // if value: then, else: otherwise
    SYNTAX_FOR,     // for names in value: then
    SYNTAX_MATCH,   // names[0] = the pattern `value`, which first binds the other names
    SYNTAX_WHEN,    // when value
};

typedef LIST(struct syntax_statement) syntax_block;

struct syntax_statement {
    enum syntax_statement_kind kind;
    struct position position;
    name_list names;
    struct expression *value;
    expression_list message;
    syntax_block then, otherwise;
    bool optional; // a match marked `?`
    bool root;     // a match whose name no earlier one binds
};
