// Drives LLVM: a context of its own for each codegen unit, the verifier, and the code generator.
#include "codegen/emit.h"

#include "codegen/llvm/emitter.h"
#include "codegen/llvm/machine.h"
#include "codegen/llvm/split.h"

#include <llvm-c/Analysis.h>
#include <pthread.h>
#include <string.h>

// Everything here that LLVM owns is released even if the arena runs out.
struct job {
    struct code code;
    const struct tile_kernel *kernel;
    const char *symbol;
    struct codegen_unit unit;
    enum emit_format format;
    struct text *result;

    LLVMTargetMachineRef machine;
    LLVMMemoryBufferRef output;
    char *message;
};

#define INITIALIZE(architecture)                                                                   \
    (LLVMInitialize##architecture##TargetInfo(), LLVMInitialize##architecture##Target(),           \
     LLVMInitialize##architecture##TargetMC(), LLVMInitialize##architecture##AsmPrinter())

static void initialize_llvm(void) {
    INITIALIZE(X86);
    INITIALIZE(AArch64);
}

void emit_set_up(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize_llvm);
}

// With no handler, an error would end the process.
static void record_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *context) {
    if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError)
        return;
    char *description = LLVMGetDiagInfoDescription(diagnostic);
    fail(context, FAILURE_INTERNAL, "LLVM: %s", description);
    LLVMDisposeMessage(description);
}

static void check(struct job *job, LLVMBool went_wrong, const char *action) {
    if (went_wrong)
        abandon(job->code.context, FAILURE_INTERNAL, "LLVM cannot %s: %s", action,
                job->message ? job->message : "");
    LLVMDisposeMessage(job->message);
    job->message = NULL;
}

static void create_module(struct job *job) {
    struct code *code = &job->code;
    const struct target *target = code->target;
    LLVMTargetRef architecture = NULL;
    check(job, LLVMGetTargetFromTriple(target->triple, &architecture, &job->message),
          "find the target");
    job->machine = machine_acquire(architecture, target);
    check(job, !job->machine, "describe the target");

    LLVMContextRef llvm = code->llvm = LLVMContextCreate();
    LLVMContextSetDiagnosticHandler(llvm, record_diagnostic, code->context);
    code->module = LLVMModuleCreateWithNameInContext("gradfuse", llvm);
    code->builder = LLVMCreateBuilderInContext(llvm);
    LLVMSetTarget(code->module, target->triple);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(job->machine);
    LLVMSetModuleDataLayout(code->module, layout);
    LLVMDisposeTargetData(layout);

    code->i1 = LLVMInt1TypeInContext(llvm);
    code->i8 = LLVMInt8TypeInContext(llvm);
    code->i16 = LLVMInt16TypeInContext(llvm);
    code->i32 = LLVMInt32TypeInContext(llvm);
    code->i64 = LLVMInt64TypeInContext(llvm);
    code->f16 = LLVMHalfTypeInContext(llvm);
    code->f32 = LLVMFloatTypeInContext(llvm);
    code->f64 = LLVMDoubleTypeInContext(llvm);
    code->pointer = LLVMPointerTypeInContext(llvm, 0);
    code->nothing = LLVMVoidTypeInContext(llvm);
}

static void set_result(struct job *job, const char *bytes, size_t length) {
    char *copy = NEW(job->code.context, char, length + 1);
    memcpy(copy, bytes, length);
    *job->result = (struct text){copy, length, length + 1};
}

static void run_job(void *data) {
    struct job *job = data;
    create_module(job);
    LLVMModuleRef module = job->code.module;
    emit_entry(&job->code, job->kernel, job->symbol);
    if (job->unit.count > 1 && !split_module(&job->code, job->symbol, job->unit))
        return;
    check(job, LLVMVerifyModule(module, LLVMReturnStatusAction, &job->message), "accept a kernel");

    if (job->format == EMIT_LLVM_IR) {
        job->message = LLVMPrintModuleToString(module);
        set_result(job, job->message, strlen(job->message));
        return;
    }
    LLVMCodeGenFileType type = job->format == EMIT_OBJECT ? LLVMObjectFile : LLVMAssemblyFile;
    check(job,
          LLVMTargetMachineEmitToMemoryBuffer(job->machine, module, type, &job->message,
                                              &job->output),
          "compile a kernel");
    set_result(job, LLVMGetBufferStart(job->output), LLVMGetBufferSize(job->output));
}

static void release_job(struct job *job) {
    LLVMDisposeMessage(job->message);
    if (job->output)
        LLVMDisposeMemoryBuffer(job->output);
    if (job->code.llvm) {
        LLVMDisposeBuilder(job->code.builder);
        LLVMDisposeModule(job->code.module);
        LLVMContextDispose(job->code.llvm);
    }
    machine_release(job->machine, job->code.target);
}

bool emit_kernel(struct context *context, const struct target *target,
                 const struct tile_kernel *kernel, const char *symbol, struct codegen_unit unit,
                 enum emit_format format, struct text *result) {
    emit_set_up();
    struct job job = {.code = {.context = context,
                               .target = target,
                               .lanes = target_lanes(target),
                               .flushes_denormals = kernel->flushes_denormals,
                               .approximates_exp = kernel->approximates_exp},
                      .kernel = kernel,
                      .symbol = symbol,
                      .unit = unit,
                      .format = format,
                      .result = result};
    bool succeeded = context_guard(context, run_job, &job);
    release_job(&job);
    return succeeded;
}

const char *emit_llvm_version(struct context *context) {
    unsigned major = 0, minor = 0, patch = 0;
    LLVMGetVersion(&major, &minor, &patch);
    return formatted(context, "%u.%u.%u", major, minor, patch);
}
