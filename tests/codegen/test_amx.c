// AMX's values on any x86-64, in two ways: as LLVM lowers its intrinsics to scalar loops, and by
// running the real machine code. That is emulated unless the CPU has AMX.
#include "codegen/target/host.h"
#include "tests/support/amx_emulator.h"
#include "tests/support/tile_rig.h"
#include "tests/support/trial.h"

#include <stdarg.h>

#include <cmocka.h>
#include <llvm-c/Core.h>
#include <llvm-c/Support.h>
#include <llvm-c/TargetMachine.h>
#include <stdatomic.h>
#include <string.h>

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names
bool __real_target_find(struct context *context, const char *name, bool to_run,
                        struct target *target);
bool __real_host_request_amx(void);
LLVMBool __real_LLVMTargetMachineEmitToMemoryBuffer(LLVMTargetMachineRef machine,
                                                    LLVMModuleRef module, LLVMCodeGenFileType type,
                                                    char **message, LLVMMemoryBufferRef *output);

// The host's own instructions, and AMX.
bool __wrap_target_find(struct context *context, const char *name, bool to_run,
                        struct target *target) {
    if (!__real_target_find(context, name, to_run, target))
        return false;
    target->traits |= TARGET_AMX;
    target->features = formatted(context, "%s%s+amx-tile,+amx-int8,+amx-bf16", target->features,
                                 *target->features ? "," : "");
    return true;
}

bool __wrap_host_request_amx(void) {
    return !host_has_amx() || __real_host_request_amx();
}

static bool lowers_to_scalars;
static atomic_int lowered_phis;

// The lowering follows a tile only through casts from a vector, so a phi must hold one of those.
static void retype_phi(LLVMBuilderRef builder, LLVMValueRef phi) {
    LLVMTypeRef tile = LLVMTypeOf(phi);
    LLVMTypeRef vector = LLVMVectorType(LLVMInt32TypeInContext(LLVMGetTypeContext(tile)), 256);
    LLVMPositionBuilderBefore(builder, phi);
    LLVMValueRef twin = LLVMBuildPhi(builder, vector, ""), after = phi;
    for (unsigned i = 0; i < LLVMCountIncoming(phi); i++) {
        LLVMBasicBlockRef block = LLVMGetIncomingBlock(phi, i);
        LLVMPositionBuilderBefore(builder, LLVMGetBasicBlockTerminator(block));
        LLVMValueRef value = LLVMBuildBitCast(builder, LLVMGetIncomingValue(phi, i), vector, "");
        LLVMAddIncoming(twin, &value, &block, 1);
    }
    while (LLVMIsAPHINode(after))
        after = LLVMGetNextInstruction(after);
    LLVMPositionBuilderBefore(builder, after);
    LLVMReplaceAllUsesWith(phi, LLVMBuildBitCast(builder, twin, tile, ""));
    LLVMInstructionEraseFromParent(phi);
    lowered_phis++;
}

// Nor does it take a tile that is cast straight back.
static void fold_casts(LLVMValueRef function) {
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block;
         block = LLVMGetNextBasicBlock(block))
        for (LLVMValueRef at = LLVMGetFirstInstruction(block); at; at = LLVMGetNextInstruction(at))
            if (LLVMIsABitCastInst(at) && LLVMIsABitCastInst(LLVMGetOperand(at, 0)) &&
                LLVMGetTypeKind(LLVMTypeOf(LLVMGetOperand(at, 0))) == LLVMX86_AMXTypeKind)
                LLVMReplaceAllUsesWith(at, LLVMGetOperand(LLVMGetOperand(at, 0), 0));
}

// It leaves alone any function that is optimised.
static void prepare_for_lowering(LLVMContextRef llvm, LLVMValueRef function) {
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(llvm);
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block;
         block = LLVMGetNextBasicBlock(block)) {
        for (LLVMValueRef at = LLVMGetFirstInstruction(block), next; LLVMIsAPHINode(at);
             at = next) {
            next = LLVMGetNextInstruction(at);
            if (LLVMGetTypeKind(LLVMTypeOf(at)) == LLVMX86_AMXTypeKind)
                retype_phi(builder, at);
        }
    }
    LLVMDisposeBuilder(builder);
    fold_casts(function);
    unsigned kind = LLVMGetEnumAttributeKindForName("optnone", strlen("optnone"));
    LLVMAddAttributeAtIndex(function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                            LLVMCreateEnumAttribute(llvm, kind, 0));
}

LLVMBool __wrap_LLVMTargetMachineEmitToMemoryBuffer(LLVMTargetMachineRef machine,
                                                    LLVMModuleRef module, LLVMCodeGenFileType type,
                                                    char **message, LLVMMemoryBufferRef *output) {
    for (LLVMValueRef each = LLVMGetFirstFunction(module); each; each = LLVMGetNextFunction(each))
        if (lowers_to_scalars && strstr(LLVMGetValueName2(each, &(size_t){0}), "_runs"))
            prepare_for_lowering(LLVMGetModuleContext(module), each);
    return __real_LLVMTargetMachineEmitToMemoryBuffer(machine, module, type, message, output);
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)

enum {
    MAX_DEPTH = 35
};

static struct matrix matrix_of(struct rig *rig, enum dtype dtype, int64_t row_stride) {
    bool wraps = dtype_is(dtype, FAMILY_INTEGER);
    const struct buffer *buffer = rig_argument(rig, dtype, wraps ? FILL_ANY : FILL_SMALL);
    rig->arguments[buffer->argument].either_zero = true;
    return (struct matrix){buffer, rig_integer(rig, 3), dim_constant(&rig->context, row_stride),
                           dim_constant(&rig->context, 1)};
}

// The rig ends each buffer at a guard page. It accumulates where the rows are odd.
static void check_instruction(const struct instruction *instruction, int variant) {
    static const int sizes[][3] = {{32, 32, 16}, {1, 1, 1},   {65, 18, 3}, {2, 50, MAX_DEPTH},
                                   {33, 7, 17},  {17, 64, 2}, {0, 5, 5},   {5, 0, 5},
                                   {6, 33, 0},   {7, 33, 0},  {48, 16, 1}, {3, 47, 32}};
    struct rig *rig = rig_open("amx", true);
    struct register_tile tile = tile_for(&rig->target, instruction);
    tile.vectors = 1 + ((variant + 1) % MAX_TILE_VECTORS);
    int64_t stride = tile_width(tile) + 1;
    const struct expr *parity = index_remainder(rig->pool, rig->m, dim_constant(&rig->context, 2));
    struct mma mma = {.tile = tile,
                      .b.panel_stride = dim_constant(&rig->context, stride * MAX_DEPTH),
                      .rows = rig->m,
                      .columns = rig->n,
                      .depth = rig->k,
                      .accumulate = expr_binary(rig->pool, OP_NE, parity, rig_integer(rig, 0)),
                      .is_ragged = variant % 3 != 1};
    mma.a = matrix_of(rig, instruction->left, MAX_DEPTH + 2);
    mma.b.matrix = matrix_of(rig, instruction->right, stride);
    mma.c = matrix_of(rig, instruction->sum, 71);
    if (variant & 1)
        mma.upcoming[0] = (struct upcoming){mma.c, 4};
    if (variant & 2)
        mma.ahead = (struct prefetch){mma.c.buffer, mma.c.index, mma.b.panel_stride, 128};
    rig_statement(rig, (struct statement){.kind = STATEMENT_MMA, .mma = mma});
    rig->label = formatted(&rig->context, "%s, variant %d", instruction->name, variant);
    for (int i = 0; i < COUNT_OF(sizes); i++)
        rig_check(rig, sizes[i][0], sizes[i][1], sizes[i][2]);
    rig_close(rig);
}

static void check_instructions(int variants) {
    for (int i = 0; instruction_at(i); i++)
        for (int j = 0; instruction_at(i)->matrix == MATRIX_AMX && j < variants; j++)
            check_instruction(instruction_at(i), i + j);
}

static void check_graph(const char *text, double tolerance, bool packs) {
    struct context context = {0};
    struct text report = {0};
    struct trial trial = {&context, formatted(&context, "gradfuse 1\n%s", text), .target = "amx",
                          .threads = 3, .pack_constants = packs};
    PUSH(&context, trial.bindings, (struct symbol_value){"M", 70});
    PUSH(&context, trial.tolerances, (struct tolerance){0, tolerance});
    int64_t before = amx_emulator_products();
    if (trial_run(&trial, &report) != VERDICT_PASSED)
        fail_msg("%s\n%s", text, text_string(&report));
    assert_true(lowers_to_scalars || host_has_amx() || amx_emulator_products() > before);
    context_release(&context);
}

static void begin(bool as_scalars) {
    if (!host_has_sse2())
        skip();
    lowers_to_scalars = as_scalars;
    if (!as_scalars && !host_has_amx())
        amx_emulator_install();
}

static void test_scalar_lowering(void **state) {
    (void)state;
    begin(true);
    check_instructions(1);
    assert_true(lowered_phis > 0);
    check_graph("input x: bf16[M, 75]; input w: bf16[50, 75] constant; input b: f32[50]\n"
                "output y = max(matmul(x, w, transpose_b=true, dtype=f32) + b, 0)",
                0, true);
}

static void test_machine_code(void **state) {
    (void)state;
    begin(false);
    check_instructions(4);
    assert_true(host_has_amx() || amx_emulator_products() > 0);
}

// The inputs are such that sums are exact.
static void test_fusions(void **state) {
    (void)state;
    begin(false);
    check_graph("input x: bf16[M, 130]; input w: bf16[130, 45]; input b: f32[45]\n"
                "output y = matmul(abs(x), w, dtype=f32) + b",
                0, false);
    check_graph("input x: bf16[91, M]; input w: bf16[91, 40]\n"
                "output y = matmul(x, w, transpose_a=true); output z = sum(f32(w), 0)",
                0, false);
    check_graph("input x: u8[M, 2200]; input w: s8[37, 2200] constant\n"
                "output y = s8(matmul(x, w, transpose_b=true) & 63)",
                0, true);
    check_graph("input x: s8[133, M]; input w: s8[133, 33]\n"
                "output y = matmul(x, w, transpose_a=true)",
                0, false);
    check_graph(
        "input x: bf16[40, 96]; input q: s4[48, 96] constant; input s: f32[48, 3] constant\n"
        "w = bf16(dequantize(q, s, none, [1, 32]))\n"
        "output y = matmul(x, w, transpose_b=true, dtype=f32)",
        0, true);
}

static void test_attention(void **state) {
    (void)state;
    begin(false);
    check_graph("input q: bf16[2, M, 40]; input k: bf16[2, 83, 40]; input v: bf16[2, 83, 24]\n"
                "input g: bf16[2, M, 24]\n"
                "p = bf16(softmax(matmul(q, k, transpose_b=true, dtype=f32) * 0.125, axis=-1))\n"
                "output o = matmul(p, v); output d_v = matmul(p, g, transpose_a=true)",
                0x1p-7, false);
}

int main(void) {
    LLVMParseCommandLineOptions(2, (const char *[]){"test_amx", "-enable-x86-scalar-amx"}, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_scalar_lowering),
        cmocka_unit_test(test_machine_code),
        cmocka_unit_test(test_fusions),
        cmocka_unit_test(test_attention),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
