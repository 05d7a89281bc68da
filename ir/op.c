#include "ir/op.h"

#include <string.h>

#define ELEMENTWISE(name, operands, accepts, traits)                                               \
    {name, CLASS_ELEMENTWISE, operands, accepts, traits, "", {0}}

#define ASSOCIATIVE (TRAIT_COMMUTATIVE | TRAIT_REDUCER)

// clang-format off
const struct op_info op_table[OP_COUNT] = {
    // The graph's input at a position.
    [OP_INPUT] = {"input", CLASS_LEAF, 0, FAMILY_ANY, 0, "itD", {"position", "dtype", "shape"}},
    // `data` holds the elements as a dense row-major tensor does in memory.
    [OP_CONSTANT] = {"constant", CLASS_LEAF, 0, FAMILY_ANY, 0, "tIs", {"dtype", "shape", "data"}},
    // The s64 vector 0, 1, ..., size - 1.
    [OP_IOTA] = {"iota", CLASS_LEAF, 0, FAMILY_ANY, 0, "d", {"size"}},
    // A dim as an s64 scalar.
    [OP_DIM] = {"dim", CLASS_LEAF, 0, FAMILY_ANY, 0, "d", {"value"}},

    // Result axis i is operand axis order[i].
    [OP_PERMUTE] = {"permute", CLASS_VIEW, 1, FAMILY_ANY, 0, "I", {"order"}},
    // Keeps the row-major order of the elements.
    [OP_RESHAPE] = {"reshape", CLASS_VIEW, 1, FAMILY_ANY, 0, "D", {"shape"}},
    // Operand axis i, of the same extent or of 1, becomes result axis axes[i]; `axes` increases.
    [OP_BROADCAST] = {"broadcast", CLASS_VIEW, 1, FAMILY_ANY, 0, "DI", {"shape", "axes"}},
    // y[i] = x[start + i * step] for i < size. The step is not 0, and may be negative.
    [OP_SLICE] = {"slice", CLASS_VIEW, 1, FAMILY_ANY, 0, "iddi", {"axis", "start", "size", "step"}},
    // Axes of `shape` take the place of `axis`: y[i, k, ...] = x[start + i * steps[0] + k * steps[1] + ...].
    [OP_WINDOW] = {"window", CLASS_VIEW, 1, FAMILY_ANY, 0, "iDDd", {"axis", "shape", "steps", "start"}},
    // y[i] = x[i / times] for i < size, where x's extent is size / times rounded up.
    [OP_REPEAT] = {"repeat", CLASS_VIEW, 1, FAMILY_ANY, 0, "idd", {"axis", "times", "size"}},
    [OP_CONCAT] = {"concat", CLASS_VIEW, OP_VARIADIC, FAMILY_ANY, 0, "i", {"axis"}},
    // The first operand. Asks for it to be computed by the kernel that computes the second.
    // Where that cannot be, `unmet` says whether to "fail", "warn" or "ignore" it.
    [OP_BESIDE] = {"beside", CLASS_VIEW, 2, FAMILY_ANY, 0, "s", {"unmet"}},
    // The operand, which one kernel stores and only later ones read.
    [OP_BARRIER] = {"barrier", CLASS_VIEW, 1, FAMILY_ANY, 0, "", {0}},

    // gather(table, i0, i1, ...)[p] = table[i0[p], i1[p], ...], or 0 outside the table. There is
    // one integer index for each axis of the table, and each has the result's shape.
    [OP_GATHER] = {"gather", CLASS_GATHER, OP_VARIADIC, FAMILY_ANY, 0, "", {0}},
    // scatter_add(updates, i0, i1, ...) is zeros of `shape`, with updates[p] added at
    // [i0[p], i1[p], ...] wherever that is inside. The updates have an accumulator type.
    [OP_SCATTER_ADD] = {"scatter_add", CLASS_SCATTER, OP_VARIADIC, FAMILY_NUMBER, 0, "D", {"shape"}},
    // scatter_set(x, i0, i1, ..., updates) is x, with updates[p] put at [i0[p], i1[p], ...] wherever
    // that is inside. Of several for one element, the last in row-major order stays.
    [OP_SCATTER_SET] = {"scatter_set", CLASS_SCATTER, OP_VARIADIC, FAMILY_ANY, 0, "", {0}},

    // Operands have one shape and one type. Floats narrower than f32 are computed in f32 and
    // rounded; integers wrap.
    //
    // To a float, cast rounds to nearest even and overflows to infinity (f8_e4m3: to NaN); f64 and
    // integers reach a narrow float through f32, and fp8 is reached through f16. From a float to an
    // integer it truncates and saturates, and NaN gives 0. Between integers it wraps. To bool it is
    // x != 0.
    [OP_CAST] = {"cast", CLASS_ELEMENTWISE, 1, FAMILY_ANY, 0, "t", {"dtype"}},
    // The operand. The run fails, in the name of `op`, unless low <= x < high for every element.
    [OP_CHECK_INDEX] = {"check_index", CLASS_ELEMENTWISE, 1, FAMILY_INTEGER, 0, "dds", {"low", "high", "op"}},
    [OP_NEG] = ELEMENTWISE("neg", 1, FAMILY_NUMBER, TRAIT_EXACT),
    [OP_ABS] = ELEMENTWISE("abs", 1, FAMILY_NUMBER, TRAIT_EXACT),
    [OP_FLOOR] = ELEMENTWISE("floor", 1, FAMILY_FLOAT, TRAIT_EXACT),
    // Ties go to even.
    [OP_ROUND] = ELEMENTWISE("round", 1, FAMILY_FLOAT, TRAIT_EXACT),
    [OP_SQRT] = ELEMENTWISE("sqrt", 1, FAMILY_FLOAT, 0),
    [OP_EXP] = ELEMENTWISE("exp", 1, FAMILY_FLOAT, TRAIT_COSTLY),
    [OP_LOG] = ELEMENTWISE("log", 1, FAMILY_FLOAT, TRAIT_COSTLY),
    // Exact at the powers of their bases.
    [OP_LOG2] = ELEMENTWISE("log2", 1, FAMILY_FLOAT, TRAIT_COSTLY),
    [OP_LOG10] = ELEMENTWISE("log10", 1, FAMILY_FLOAT, TRAIT_COSTLY),
    [OP_TANH] = ELEMENTWISE("tanh", 1, FAMILY_FLOAT, TRAIT_COSTLY),
    [OP_ERF] = ELEMENTWISE("erf", 1, FAMILY_FLOAT, TRAIT_COSTLY),
    [OP_SIN] = ELEMENTWISE("sin", 1, FAMILY_FLOAT, TRAIT_COSTLY),
    [OP_COS] = ELEMENTWISE("cos", 1, FAMILY_FLOAT, TRAIT_COSTLY),
    [OP_NOT] = ELEMENTWISE("not", 1, FAMILY_LOGIC, 0),
    [OP_ADD] = ELEMENTWISE("add", 2, FAMILY_NUMBER, ASSOCIATIVE),
    [OP_SUB] = ELEMENTWISE("sub", 2, FAMILY_NUMBER, 0),
    [OP_MUL] = ELEMENTWISE("mul", 2, FAMILY_NUMBER, ASSOCIATIVE),
    // Integer division rounds down, and gives 0 for a divisor of 0.
    [OP_DIV] = ELEMENTWISE("div", 2, FAMILY_NUMBER, 0),
    // As C's fmod and %, so it has the sign of the dividend. For integers, a divisor of 0 gives a.
    [OP_FMOD] = ELEMENTWISE("fmod", 2, FAMILY_NUMBER, TRAIT_COSTLY | TRAIT_EXACT),
    // As C's pow.
    [OP_POW] = ELEMENTWISE("pow", 2, FAMILY_FLOAT, TRAIT_COSTLY),
    // NaN if either operand is. Of two zeros, either may be given.
    [OP_MIN] = ELEMENTWISE("min", 2, FAMILY_ANY, ASSOCIATIVE | TRAIT_EXACT),
    [OP_MAX] = ELEMENTWISE("max", 2, FAMILY_ANY, ASSOCIATIVE | TRAIT_EXACT),
    [OP_AND] = ELEMENTWISE("and", 2, FAMILY_LOGIC, TRAIT_COMMUTATIVE),
    [OP_OR] = ELEMENTWISE("or", 2, FAMILY_LOGIC, TRAIT_COMMUTATIVE),
    [OP_XOR] = ELEMENTWISE("xor", 2, FAMILY_LOGIC, TRAIT_COMMUTATIVE),
    // A count that is negative, or not below the type's bits, shifts every bit out. A right shift
    // of a signed type copies the sign.
    [OP_LEFT_SHIFT] = ELEMENTWISE("left_shift", 2, FAMILY_INTEGER, 0),
    [OP_RIGHT_SHIFT] = ELEMENTWISE("right_shift", 2, FAMILY_INTEGER, 0),
    [OP_EQ] = ELEMENTWISE("eq", 2, FAMILY_ANY, TRAIT_COMMUTATIVE | TRAIT_PREDICATE),
    [OP_NE] = ELEMENTWISE("ne", 2, FAMILY_ANY, TRAIT_COMMUTATIVE | TRAIT_PREDICATE),
    [OP_LT] = ELEMENTWISE("lt", 2, FAMILY_ANY, TRAIT_PREDICATE),
    [OP_LE] = ELEMENTWISE("le", 2, FAMILY_ANY, TRAIT_PREDICATE),
    // a * b + c, rounded once where the CPU can.
    [OP_FMA] = ELEMENTWISE("fma", 3, FAMILY_NUMBER, TRAIT_COMMUTATIVE),
    // select(condition, a, b), with a bool condition.
    [OP_SELECT] = ELEMENTWISE("select", 3, FAMILY_ANY, TRAIT_EXACT),
    // philox(seed, offset, i), all s64, is the u32 word i % 4 of Philox4x32-10 with the key `seed`
    // and the counter (offset, i - i % 4).
    [OP_PHILOX] = ELEMENTWISE("philox", 3, FAMILY_SIGNED, TRAIT_COSTLY),

    // Drops `axes`, which increases. `op` names a reducer, and the operand has an accumulator type.
    // Over no elements it gives the reducer's identity.
    [OP_REDUCE] = {"reduce", CLASS_REDUCE, 1, FAMILY_ANY, 0, "sI", {"op", "axes"}},
    // An einsum of two operands, such as "mk,kn->mn". A label that the result lacks is in both
    // operands. Their types may differ but share an accumulator, which is the result's type.
    [OP_CONTRACT] = {"contract", CLASS_CONTRACT, 2, FAMILY_NUMBER, 0, "s", {"spec"}},
    // grouped_contract(a, b, offsets) is matrix products over groups, of which group g runs from
    // offsets[g - 1], or 0, up to offsets[g], as far as that is inside. Types are as for contract.
    // [M, K] by [G, K, N] has groups of rows: a row of [M, N] takes the matrix of the last group
    // that holds it, and is 0 if none does. [M, K] by [K, N] has groups of K, and gives [G, M, N].
    [OP_GROUPED_CONTRACT] = {"grouped_contract", CLASS_GROUPED, 3, FAMILY_NUMBER, 0, "", {0}},
    // y[t] = op(y[t - 1], terms[t]...) along `axis`. `op` is a reducer, with one term, which starts
    // from its identity, or fma, with two, which starts from 0. The terms have one shape and one
    // accumulator type. Only add may be reassociated.
    [OP_SCAN] = {"scan", CLASS_LINE, OP_VARIADIC, FAMILY_NUMBER, 0, "si", {"op", "axis"}},
    // The s64 positions along `axis` of the `count` least elements, in order, if `op` is min, or of
    // the greatest if it is max. NaN is above all else, and equals keep their order.
    [OP_RANKING] = {"ranking", CLASS_LINE, 1, FAMILY_ANY, 0, "sid", {"op", "axis", "count"}},
    // A definition that has not been replaced by its body yet. `arguments` is a list.
    [OP_CALL] = {"call", CLASS_CALL, OP_VARIADIC, FAMILY_ANY, 0, "s*tD", {"name", "arguments", "dtype", "shape"}},
};
// clang-format on

bool op_from_name(const char *name, size_t length, enum op *op) {
    for (int i = 0; i < OP_COUNT; i++) {
        if (strlen(op_table[i].name) == length && memcmp(op_table[i].name, name, length) == 0) {
            *op = (enum op)i;
            return true;
        }
    }
    return false;
}
