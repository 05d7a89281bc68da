#include "jit/compile/loader.h"

#include "jit/host/hash_table.h"
#include "jit/host/memory.h"
#include "jit/host/process.h"

#include <inttypes.h>
#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Object.h>

// The key and the archive follow it in the same block.
struct loaded {
    struct code code;
    struct digest digest;
    int references;
    LLVMOrcResourceTrackerRef tracker;
    UT_hash_handle hh;
};

struct request {
    struct context *context;
    struct loader *loader;
    void (*work)(struct request *request);
    struct bytes key, archive;
    const struct code *const *codes;
    int64_t count;
    struct loaded *result;
};

const char *loader_symbol(struct context *context, struct bytes key) {
    struct digest digest = digest_of(key);
    return formatted(context, "gradfuse_%016" PRIx64 "%016" PRIx64, digest.high, digest.low);
}

void loader_archive(struct context *context, struct text *archive, struct bytes object) {
    if (object.size == 0)
        return;
    append_bytes(context, archive, &object.size, sizeof object.size);
    append_bytes(context, archive, object.data, object.size);
}

// Gives how many objects there are, or 0 if the archive is malformed.
static int read_archive(struct bytes rest, struct bytes *objects) {
    int count = 0;
    for (size_t size = 0; rest.size > sizeof size && count < MAX_CODEGEN_UNITS; count++) {
        memcpy(&size, rest.data, sizeof size);
        if (size > rest.size - sizeof size)
            return 0;
        objects[count] = (struct bytes){rest.data + sizeof size, size};
        rest = (struct bytes){objects[count].data + size, rest.size - sizeof size - size};
    }
    return rest.size == 0 ? count : 0;
}

static bool succeeds(struct context *context, LLVMErrorRef error) {
    if (!error)
        return true;
    char *message = LLVMGetErrorMessage(error);
    fail(context, FAILURE_INTERNAL, "cannot load generated code: %s", message);
    LLVMDisposeErrorMessage(message);
    return false;
}

// LLVM would print these. Each also fails the lookup that caused it.
static void ignore_error(void *unused, LLVMErrorRef error) {
    (void)unused;
    LLVMConsumeError(error);
}

static bool define_runtime(struct context *context, LLVMOrcLLJITRef jit) {
    int count = 0;
    const struct runtime_symbol *symbols = emit_runtime_symbols(&count);
    for (int i = 0; i < count; i++) {
        const struct runtime_symbol *symbol = &symbols[i];
        LLVMOrcCSymbolMapPair pair = {
            LLVMOrcLLJITMangleAndIntern(jit, symbol->name),
            {(uintptr_t)symbol->address,
             {LLVMJITSymbolGenericFlagsExported | LLVMJITSymbolGenericFlagsCallable, 0}}};
        LLVMOrcMaterializationUnitRef unit = LLVMOrcAbsoluteSymbols(&pair, 1);
        if (!succeeds(context, LLVMOrcJITDylibDefine(LLVMOrcLLJITGetMainJITDylib(jit), unit))) {
            LLVMOrcDisposeMaterializationUnit(unit);
            return false;
        }
    }
    return true;
}

static bool start(struct context *context, struct loader *loader) {
    emit_set_up();
    LLVMOrcLLJITRef jit = NULL;
    if (!succeeds(context, LLVMOrcCreateLLJIT(&jit, NULL)))
        return false;
    LLVMOrcExecutionSessionSetErrorReporter(LLVMOrcLLJITGetExecutionSession(jit), ignore_error,
                                            NULL);
    if (define_runtime(context, jit))
        loader->jit = jit;
    else
        LLVMConsumeError(LLVMOrcDisposeLLJIT(jit));
    return loader->jit != NULL;
}

// Finds an object's code by a function that it exports, whose name starts with `symbol`.
static struct text_section find_section(struct context *context, struct loader *loader,
                                        LLVMBinaryRef binary, const char *symbol) {
    struct text_section found = {0};
    LLVMSymbolIteratorRef at = LLVMObjectFileCopySymbolIterator(binary);
    for (; !found.size && !LLVMObjectFileIsSymbolIteratorAtEnd(binary, at);
         LLVMMoveToNextSymbol(at)) {
        const char *name = LLVMGetSymbolName(at);
        LLVMOrcExecutorAddress address = 0;
        if (strncmp(name, symbol, strlen(symbol)) != 0 || LLVMGetSymbolSize(at) == 0 ||
            !succeeds(context, LLVMOrcLLJITLookup(loader->jit, &address, name)))
            continue;
        LLVMSectionIteratorRef section = LLVMObjectFileCopySectionIterator(binary);
        LLVMMoveToContainingSection(section, at);
        found =
            (struct text_section){address - LLVMGetSymbolAddress(at), LLVMGetSectionSize(section)};
        LLVMDisposeSectionIterator(section);
    }
    LLVMDisposeSymbolIterator(at);
    return found;
}

static void add_section(struct context *context, struct loader *loader, struct code *code,
                        struct bytes object, const char *symbol) {
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data, object.size, "");
    char *message = NULL;
    LLVMBinaryRef binary = LLVMCreateBinary(buffer, NULL, &message);
    if (binary) {
        code->sections[code->section_count++] = find_section(context, loader, binary, symbol);
        LLVMDisposeBinary(binary);
    }
    LLVMDisposeMessage(message);
    LLVMDisposeMemoryBuffer(buffer);
}

static bool link_archive(struct context *context, struct loader *loader, struct loaded *kernel,
                         const char *symbol) {
    kernel->tracker =
        LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(loader->jit));
    struct bytes objects[MAX_CODEGEN_UNITS];
    int count = read_archive(kernel->code.archive, objects);
    for (int i = 0; i < count; i++) {
        LLVMMemoryBufferRef buffer =
            LLVMCreateMemoryBufferWithMemoryRangeCopy(objects[i].data, objects[i].size, symbol);
        if (!succeeds(context,
                      LLVMOrcLLJITAddObjectFileWithRT(loader->jit, kernel->tracker, buffer)))
            return false;
    }
    LLVMOrcExecutorAddress address = 0;
    if (!succeeds(context, LLVMOrcLLJITLookup(loader->jit, &address, symbol)))
        return false;
    kernel->code.entry = address;
    for (int i = 0; i < count; i++)
        add_section(context, loader, &kernel->code, objects[i], symbol);
    return !failed(context);
}

static void unload(struct loader *loader, struct loaded *kernel) {
    LLVMErrorRef error = LLVMOrcResourceTrackerRemove(kernel->tracker);
    if (error)
        LLVMConsumeError(error);
    LLVMOrcReleaseResourceTracker(kernel->tracker);
    LLVMOrcSymbolStringPoolClearDeadEntries(
        LLVMOrcExecutionSessionGetSymbolStringPool(LLVMOrcLLJITGetExecutionSession(loader->jit)));
    heap_free(kernel);
}

static struct loaded *load(const struct request *request, struct digest digest) {
    struct context *context = request->context;
    struct loader *loader = request->loader;
    const char *symbol = loader_symbol(context, request->key);
    if (!loader->jit && !start(context, loader))
        return NULL;
    struct loaded *kernel =
        heap_zeroed(context, sizeof *kernel + request->archive.size + request->key.size);
    char *archive = (char *)(kernel + 1), *key = archive + request->archive.size;
    memcpy(archive, request->archive.data, request->archive.size);
    memcpy(key, request->key.data, request->key.size);
    kernel->code = (struct code){{key, request->key.size}, {archive, request->archive.size}};
    kernel->digest = digest;
    if (link_archive(context, loader, kernel, symbol)) {
        HASH_ADD(hh, loader->kernels, digest, sizeof digest, kernel);
        if (kernel->hh.tbl)
            return kernel;
        fail(context, FAILURE_MEMORY, "out of memory");
    }
    unload(loader, kernel);
    return NULL;
}

static void obtain(struct request *request) {
    struct digest digest = digest_of(request->key);
    struct loaded *kernel = NULL;
    HASH_FIND(hh, request->loader->kernels, &digest, sizeof digest, kernel);
    if (kernel && !bytes_equal(kernel->code.key, request->key))
        abandon(request->context, FAILURE_INTERNAL, "two kernels have one 128-bit digest");
    if (!kernel && request->archive.data)
        kernel = load(request, digest);
    if (kernel)
        kernel->references++;
    request->result = kernel;
}

static void release(struct request *request) {
    for (int64_t i = 0; i < request->count; i++) {
        struct loaded *kernel = (struct loaded *)request->codes[i];
        if (kernel && --kernel->references == 0) {
            // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is in the table
            HASH_DELETE(hh, request->loader->kernels, kernel);
            unload(request->loader, kernel);
        }
    }
}

static void destroy(struct request *request) {
    LLVMErrorRef error = request->loader->jit ? LLVMOrcDisposeLLJIT(request->loader->jit) : NULL;
    if (error)
        LLVMConsumeError(error);
    request->loader->jit = NULL;
}

static void call_work(void *data) {
    struct request *request = data;
    request->work(request);
}

static void call_locked(void *data) {
    struct request *request = data;
    pthread_mutex_lock(&request->loader->lock);
    context_guard(request->context, call_work, request);
    pthread_mutex_unlock(&request->loader->lock);
}

const struct code *loader_obtain(struct context *context, struct loader *loader, struct bytes key,
                                 struct bytes archive) {
    struct request request = {context, loader, obtain, key, archive};
    process_use_library(context, call_locked, &request);
    return request.result ? &request.result->code : NULL;
}

void loader_release(struct loader *loader, const struct code *const *codes, int64_t count) {
    struct context context = {0};
    process_use_library(
        &context, call_locked,
        &(struct request){&context, loader, release, .codes = codes, .count = count});
}

void loader_destroy(struct loader *loader) {
    struct context context = {0};
    process_use_library(&context, call_locked, &(struct request){&context, loader, destroy});
}
