// The primitives. Each is one row of the table in op.c, which also states what it means.
#pragma once

#include "ir/dtype.h"

enum op {
    OP_INPUT,
    OP_CONSTANT,
    OP_IOTA,
    OP_DIM,

    OP_PERMUTE,
    OP_RESHAPE,
    OP_BROADCAST,
    OP_SLICE,
    OP_WINDOW,
    OP_REPEAT,
    OP_CONCAT,
    OP_BESIDE,
    OP_BARRIER,

    OP_GATHER,
    OP_SCATTER_ADD,
    OP_SCATTER_SET,

    OP_CAST,
    OP_CHECK_INDEX,
    OP_NEG,
    OP_ABS,
    OP_FLOOR,
    OP_ROUND,
    OP_SQRT,
    OP_EXP,
    OP_LOG,
    OP_LOG2,
    OP_LOG10,
    OP_TANH,
    OP_ERF,
    OP_SIN,
    OP_COS,
    OP_NOT,
    OP_ADD,
    OP_SUB,
    OP_MUL,
    OP_DIV,
    OP_FMOD,
    OP_POW,
    OP_MIN,
    OP_MAX,
    OP_AND,
    OP_OR,
    OP_XOR,
    OP_LEFT_SHIFT,
    OP_RIGHT_SHIFT,
    OP_EQ,
    OP_NE,
    OP_LT,
    OP_LE,
    OP_FMA,
    OP_SELECT,
    OP_PHILOX,

    OP_REDUCE,
    OP_CONTRACT,
    OP_GROUPED_CONTRACT,
    OP_SCAN,
    OP_RANKING,
    OP_CALL,
    OP_COUNT,
};

enum op_class {
    CLASS_LEAF,
    CLASS_VIEW,
    CLASS_GATHER,
    CLASS_SCATTER,
    CLASS_ELEMENTWISE,
    CLASS_REDUCE,
    CLASS_CONTRACT,
    CLASS_GROUPED,
    CLASS_LINE, // works on each line along one axis
    CLASS_CALL,
};

enum op_trait {
    TRAIT_COMMUTATIVE = 1, // in its first two operands
    TRAIT_PREDICATE = 2,   // gives bool
    TRAIT_REDUCER = 4,     // reduce accepts it
    TRAIT_COSTLY = 8,      // tens of instructions: worth storing rather than repeating
    TRAIT_EXACT = 16,      // never rounds a float
};

enum {
    OP_VARIADIC = -1,
    OP_MAX_ATTRIBUTES = 4,
    OP_MAX_ELEMENTWISE_OPERANDS = 3,
};

struct op_info {
    const char *name;
    enum op_class op_class;
    int operand_count;
    enum family accepts;
    unsigned traits;
    // One letter for each attribute: i a constant integer, d a dim, t a dtype, s text, and in
    // capitals a list of them. `*` is a list of anything.
    const char *attribute_kinds;
    const char *attribute_names[OP_MAX_ATTRIBUTES];
};

extern const struct op_info op_table[OP_COUNT];

static inline bool op_has(enum op op, enum op_trait trait) {
    return (op_table[op].traits & trait) != 0;
}

// What an elementwise op other than cast gives, where its last operand has `dtype`.
static inline enum dtype op_result(enum op op, enum dtype dtype) {
    return op_has(op, TRAIT_PREDICATE) ? DTYPE_BOOL : op == OP_PHILOX ? DTYPE_U32 : dtype;
}

// An elementwise op that its operands say all about. The others have attributes too.
static inline bool op_is_arithmetic(enum op op) {
    return op_table[op].op_class == CLASS_ELEMENTWISE && !op_table[op].attribute_kinds[0];
}

// Whether its first attribute is the name of an elementwise op.
static inline bool op_takes_op(enum op op) {
    return op == OP_REDUCE || op_table[op].op_class == CLASS_LINE;
}

bool op_from_name(const char *name, size_t length, enum op *op);
