// Each unit builds the whole module, which is cheap, and so all come to the same division of it.
#include "codegen/llvm/split.h"

#include <stdlib.h>
#include <string.h>

struct definition {
    ssa function;
    int number, size;
};

int emit_unit_limit(struct context *context, const struct tile_kernel *kernel) {
    int functions = kernel->phases.count;
    statement_list all = tile_statements(context, kernel);
    for (int i = 0; i < all.count; i++)
        functions += all.items[i]->kind == STATEMENT_MMA;
    return functions < MAX_CODEGEN_UNITS ? functions : MAX_CODEGEN_UNITS;
}

static int instruction_count(ssa function) {
    int count = 0;
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block;
         block = LLVMGetNextBasicBlock(block))
        for (ssa at = LLVMGetFirstInstruction(block); at; at = LLVMGetNextInstruction(at))
            count++;
    return count;
}

static int compare_definitions(const void *left, const void *right) {
    const struct definition *a = left, *b = right;
    return a->size != b->size ? b->size - a->size : a->number - b->number;
}

static const char *name_of(struct code *code, ssa function) {
    size_t length = 0;
    return formatted(code->context, "%s", LLVMGetValueName2(function, &length));
}

static void export_function(struct code *code, ssa function, const char *symbol) {
    const char *name = formatted(code->context, "%s.%s", symbol, name_of(code, function));
    LLVMSetValueName2(function, name, strlen(name));
    LLVMSetLinkage(function, LLVMExternalLinkage);
}

static void drop_body(struct code *code, ssa function) {
    const char *name = name_of(code, function);
    ssa declaration = LLVMAddFunction(code->module, "", LLVMGlobalGetValueType(function));
    LLVMReplaceAllUsesWith(function, declaration);
    LLVMDeleteFunction(function);
    LLVMSetValueName2(declaration, name, strlen(name));
}

static int least_loaded(const int *loads, int count) {
    int least = 0;
    for (int i = 1; i < count; i++)
        least = loads[i] < loads[least] ? i : least;
    return least;
}

// The largest function goes first, and each to the unit that has least so far.
bool split_module(struct code *code, const char *symbol, struct codegen_unit unit) {
    LIST(struct definition) all = {0};
    for (ssa at = LLVMGetFirstFunction(code->module); at; at = LLVMGetNextFunction(at)) {
        struct definition definition = {at, all.count, instruction_count(at)};
        if (definition.size > 0)
            PUSH(code->context, all, definition);
    }
    if (all.count > 1)
        qsort(all.items, (size_t)all.count, sizeof *all.items, compare_definitions);
    int loads[MAX_CODEGEN_UNITS] = {0};
    for (int i = 0; i < all.count; i++) {
        ssa function = all.items[i].function;
        int owner = least_loaded(loads, unit.count);
        loads[owner] += all.items[i].size;
        if (LLVMGetLinkage(function) == LLVMInternalLinkage)
            export_function(code, function, symbol);
        if (owner != unit.index)
            drop_body(code, function);
    }
    return loads[unit.index] > 0;
}
