#include "codegen/target/instructions.h"

#define VPDPBUSD {NULL, "llvm.x86.avx512.vpdpbusd.256", "llvm.x86.avx512.vpdpbusd.512"}

// clang-format off
#define VDPBF16PS {NULL, NULL, "llvm.x86.avx512bf16.dpbf16ps.512"}
#define AMX(name) .matrix = MATRIX_AMX, .matrix_intrinsic = "llvm.x86." name ".internal"
#define NEON(name) {"llvm.aarch64.neon." name}
// These commute, and only their second operand can be a lane of a vector.
#define BY_LANE(name) NEON(name), .takes_right_first = true
#define MMLA(name) .matrix = MATRIX_2X2, .matrix_intrinsic = "llvm.aarch64.neon." name

static const struct instruction instructions[] = {
    {"tdpbf16ps", FORM_DOT, DTYPE_BF16, DTYPE_BF16, DTYPE_F32, 2, TARGET_AMX, VDPBF16PS, AMX("tdpbf16ps")},
    {"tdpbusd",   FORM_DOT, DTYPE_U8, DTYPE_S8, DTYPE_S32, 4, TARGET_AMX, VPDPBUSD, AMX("tdpbusd")},
    {"tdpbsud",   FORM_DOT, DTYPE_S8, DTYPE_U8, DTYPE_S32, 4, TARGET_AMX, VPDPBUSD, AMX("tdpbsud"),
     .takes_right_first = true},
    {"tdpbssd",   FORM_DOT, DTYPE_S8, DTYPE_S8, DTYPE_S32, 4, TARGET_AMX, VPDPBUSD, AMX("tdpbssd"),
     .takes_right_first = true, .flips_right = true},
    {"tdpbuud",   FORM_DOT, DTYPE_U8, DTYPE_U8, DTYPE_S32, 4, TARGET_AMX, VPDPBUSD, AMX("tdpbuud"),
     .flips_right = true},

    {"vdpbf16ps",   FORM_DOT, DTYPE_BF16, DTYPE_BF16, DTYPE_F32, 2, TARGET_BF16_DOT, VDPBF16PS},
    {"vpdpbusd",    FORM_DOT, DTYPE_U8, DTYPE_S8, DTYPE_S32, 4, TARGET_INT8_DOT, VPDPBUSD},
    {"vpdpbusd.su", FORM_DOT, DTYPE_S8, DTYPE_U8, DTYPE_S32, 4, TARGET_INT8_DOT, VPDPBUSD,
     .takes_right_first = true},
    {"vpdpbusd.ss", FORM_DOT, DTYPE_S8, DTYPE_S8, DTYPE_S32, 4, TARGET_INT8_DOT, VPDPBUSD,
     .takes_right_first = true, .flips_right = true},
    {"vpdpbusd.uu", FORM_DOT, DTYPE_U8, DTYPE_U8, DTYPE_S32, 4, TARGET_INT8_DOT, VPDPBUSD,
     .flips_right = true},
    {"pmaddwd",     FORM_PAIRS, DTYPE_S32, DTYPE_S32, DTYPE_S32, 2, TARGET_S16_DOT,
     {"llvm.x86.sse2.pmadd.wd", "llvm.x86.avx2.pmadd.wd", "llvm.x86.avx512.pmaddw.d.512"}},
    {"pmaddubsw",   FORM_BYTE_PAIRS, DTYPE_S8, DTYPE_U8, DTYPE_S32, 4, TARGET_S16_DOT,
     {NULL, "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx512.pmaddubs.w.512"},
     .takes_right_first = true},

    {"bfmmla",    FORM_DOT, DTYPE_BF16, DTYPE_BF16, DTYPE_F32, 2, TARGET_BF16_MATRIX, BY_LANE("bfdot"), MMLA("bfmmla")},
    {"smmla",     FORM_DOT, DTYPE_S8, DTYPE_S8, DTYPE_S32, 4, TARGET_I8MM, BY_LANE("sdot"), MMLA("smmla")},
    {"ummla",     FORM_DOT, DTYPE_U8, DTYPE_U8, DTYPE_S32, 4, TARGET_I8MM, BY_LANE("udot"), MMLA("ummla")},
    {"usmmla",    FORM_DOT, DTYPE_U8, DTYPE_S8, DTYPE_S32, 4, TARGET_I8MM, NEON("usdot"), MMLA("usmmla")},
    {"usmmla.su", FORM_DOT, DTYPE_S8, DTYPE_U8, DTYPE_S32, 4, TARGET_I8MM, NEON("usdot"), MMLA("usmmla"),
     .takes_right_first = true},

    {"bfdot",   FORM_DOT, DTYPE_BF16, DTYPE_BF16, DTYPE_F32, 2, TARGET_BF16_DOT, BY_LANE("bfdot")},
    {"sdot",    FORM_DOT, DTYPE_S8, DTYPE_S8, DTYPE_S32, 4, TARGET_DOTPROD, BY_LANE("sdot")},
    {"udot",    FORM_DOT, DTYPE_U8, DTYPE_U8, DTYPE_S32, 4, TARGET_DOTPROD, BY_LANE("udot")},
    {"sdot.su", FORM_DOT, DTYPE_S8, DTYPE_U8, DTYPE_S32, 4, TARGET_DOTPROD, BY_LANE("sdot"), .flips_right = true},
    {"udot.us", FORM_DOT, DTYPE_U8, DTYPE_S8, DTYPE_S32, 4, TARGET_DOTPROD, BY_LANE("udot"), .flips_right = true},

    {"fma.f32", FORM_MULTIPLY_ADD, DTYPE_F32, DTYPE_F32, DTYPE_F32, 1},
    {"fma.f64", FORM_MULTIPLY_ADD, DTYPE_F64, DTYPE_F64, DTYPE_F64, 1},
    {"mul.s32", FORM_MULTIPLY_ADD, DTYPE_S32, DTYPE_S32, DTYPE_S32, 1},
    {"mul.s64", FORM_MULTIPLY_ADD, DTYPE_S64, DTYPE_S64, DTYPE_S64, 1},
};
// clang-format on

const struct instruction *instruction_at(int index) {
    return index < COUNT_OF(instructions) ? &instructions[index] : NULL;
}

bool instruction_runs_on(const struct instruction *instruction, const struct target *target) {
    return instruction->form == FORM_MULTIPLY_ADD ||
           (target_has(target, instruction->needs) &&
            instruction->intrinsics[target_width_class(target)]);
}

bool instruction_multiplies(const struct instruction *instruction, enum dtype left,
                            enum dtype right) {
    const struct dtype_info *sum = &dtype_table[dtype_table[left].accumulator];
    switch (instruction->form) {
    case FORM_MULTIPLY_ADD: // signed and unsigned integers wrap alike
        return sum->bits == dtype_table[instruction->sum].bits &&
               dtype_is(left, FAMILY_FLOAT) == dtype_is(instruction->sum, FAMILY_FLOAT);
    case FORM_PAIRS:
        return is_small_integer(left) && is_small_integer(right);
    case FORM_BYTE_PAIRS:
        return false;
    default:
        return left == instruction->left && right == instruction->right;
    }
}

bool instruction_multiplies_groups(const struct instruction *instruction) {
    return instruction->left == DTYPE_S8 && !instruction->flips_right &&
           instruction->matrix == MATRIX_NONE &&
           (instruction->form == FORM_DOT || instruction->form == FORM_BYTE_PAIRS);
}

const struct instruction *best_instruction(const struct target *target, enum dtype left,
                                           enum dtype right) {
    const struct instruction *each = instructions;
    while (!instruction_runs_on(each, target) || !instruction_multiplies(each, left, right))
        each++;
    return each;
}

struct register_tile tile_for(const struct target *target, const struct instruction *instruction) {
    if (instruction->matrix == MATRIX_AMX)
        return (struct register_tile){instruction, AMX_TILE_ROWS, 2, AMX_SIDE};
    // Zipped operands take registers too, and a tall tile needs the fewest zips.
    if (instruction->matrix == MATRIX_2X2)
        return (struct register_tile){instruction, MAX_TILE_ROWS, 2, target_lanes(target)};
    return (struct register_tile){instruction, target->tuning->tile_rows,
                                  target->tuning->tile_vectors,
                                  target->vector_bytes * 8 / dtype_table[instruction->sum].bits};
}
