#include "codegen/llvm/lookup.h"

#include "codegen/format.h"

bool can_hold_table(const struct code *code) {
    if (code_is_avx512(code))
        return code->lanes == TABLE_ENTRIES;
    return code->target->architecture == ARCHITECTURE_X86_64 && code->lanes == TABLE_ENTRIES / 2 &&
           target_has(code->target, TARGET_FMA);
}

void load_table(struct code *code, ssa address, ssa *vectors) {
    LLVMTypeRef vector = LLVMVectorType(code->f32, (unsigned)code->lanes);
    for (int i = 0; i < TABLE_ENTRIES / code->lanes; i++)
        vectors[i] = ssa_load(code, vector, ssa_advance(code, vector, address, ssa_i64(code, i)));
}

ssa permute_table(struct code *code, const ssa *vectors, ssa codes) {
    if (code_is_avx512(code))
        return ssa_call(code, ssa_intrinsic(code, "llvm.x86.avx512.permvar.sf.512", NULL, 0),
                        (ssa[]){vectors[0], codes});
    ssa permute = ssa_intrinsic(code, "llvm.x86.avx2.permps", NULL, 0);
    ssa is_high = ssa_less(code, ssa_immediate(code, LLVMShl, codes, 28), ssa_i32(code, 0));
    return ssa_select(code, is_high, ssa_call(code, permute, (ssa[]){vectors[1], codes}),
                      ssa_call(code, permute, (ssa[]){vectors[0], codes}));
}
