// An LLVM module under construction, and the control flow of its functions.
//
// No LLVM IR pass runs on our code, so it is built in its final form. Code goes into a tree of
// scopes, and a scope's last block stays open while its children are built: whatever turns out not
// to change in a loop can still be added in front of that loop.
#pragma once

#include "codegen/target.h"

#include <llvm-c/Core.h>

typedef LLVMValueRef ssa;

enum {
    MAX_LANES = 16,
    MAX_LANE_OPERANDS = 3
};

struct scope {
    struct scope *parent;
    int depth;
    bool repeats;
    LLVMBasicBlockRef entry, tail;
};

struct function {
    ssa value;
    struct scope *root;
    struct scope *scope; // where code goes now
    struct scope *floor; // vectors are not hoisted out of this one
    ssa lane_slots[MAX_LANE_OPERANDS + 1];
};

struct code {
    struct context *context;
    const struct target *target;
    int lanes;
    bool flushes_denormals, approximates_exp;

    LLVMContextRef llvm;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    LLVMTypeRef i1, i8, i16, i32, i64, f16, f32, f64, pointer, nothing;

    struct function function;
    struct table block_scopes;
    struct table instructions; // the pure ones, by what they compute
};

// Code that names an AVX-512 instruction asks this first, and has a portable form too.
static inline bool code_is_avx512(const struct code *code) {
    return code->target->architecture == ARCHITECTURE_X86_64 &&
           target_has(code->target, TARGET_MASKED_MEMORY);
}

// Starts a function that returns nothing, and gives the one that was being built. It has `count`
// parameters: that many pointers, and then i64s.
struct function function_open(struct code *code, const char *name, bool exported, int pointers,
                              int count, ssa *parameters);
void function_close(struct code *code, struct function outer);
void function_call(struct code *code, ssa function, ssa *arguments);

// The builder, at the end of the current scope. What it builds stays there.
LLVMBuilderRef code_here(struct code *code);

// Makes an open scope the current one, and gives the one that was.
struct scope *scope_enter(struct code *code, struct scope *scope);
struct scope *scope_of(const struct code *code, ssa value);
// Whether `value` has been computed on every path to the current scope.
bool scope_sees(const struct code *code, ssa value);

static inline struct scope *scope_deeper(struct scope *a, struct scope *b) {
    return a->depth >= b->depth ? a : b;
}

// A place in the current scope's code.
struct mark {
    LLVMBasicBlockRef block;
    ssa last; // NULL at the start of the block
};

struct mark code_mark(const struct code *code);
// Interleaves the `count` stretches of code between marks, which store nothing, so that a CPU sees
// their chains of dependence side by side. Does nothing if they hold branches.
void code_interleave(struct code *code, const struct mark *marks, int count);

// for (counter = begin; counter < end; counter += step), on i64.
struct loop {
    ssa begin, end;
    int64_t step;
    bool at_least_once, at_most_once;
    // The caller's variables. They are read and set when the loop opens, and again when it closes.
    ssa *carried;
    int carried_count;

    struct scope *scope;
    ssa counter, *initial, *phis;
};

// The same 64-bit integer, which LLVM's loop passes then spend no time on.
ssa code_hide(struct code *code, ssa index);

// Gives the counter.
ssa loop_open(struct code *code, struct loop *loop);
void loop_close(struct code *code, struct loop *loop);

struct branch {
    ssa condition; // NULL for a scope that is always entered
    bool likely;

    struct scope *then, *otherwise;
    ssa then_result;
};

void branch_open(struct code *code, struct branch *branch);
// If both sides give a result, closing the branch gives that of the side taken.
void branch_else(struct code *code, struct branch *branch, ssa result);
ssa branch_close(struct code *code, struct branch *branch, ssa result);

// Scalar code for each lane in turn, for what the target cannot do on vectors.
struct lane_loop {
    ssa mask; // NULL, or the lanes to visit
    // Opening the loop replaces each vector with its element.
    ssa operands[MAX_LANE_OPERANDS];

    struct loop loop;
    struct branch branch;
};

// Gives the lane's number.
ssa lane_loop_open(struct code *code, struct lane_loop *lanes);
// The vector of each lane's `result`, if there is one, with 0 in lanes that were not visited.
ssa lane_loop_close(struct code *code, struct lane_loop *lanes, ssa result);
