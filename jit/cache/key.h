// Cache keys. A key is a subject, which is a canonical graph or a kernel's tile IR, and the
// circumstances of compiling it: lines of "name: value", so that a miss can be explained.
#pragma once

#include "codegen/target.h"
#include "ir/hash.h"
#include "jit/settings.h"

struct key {
    const char *circumstances;
    struct bytes subject;
    struct digest subject_digest;
};

// What the caller chose: the rules, their passes and the options.
const char *request_lines(struct context *context, const struct graph *graph,
                          const struct settings *settings);
// What else decides the code: our build, LLVM's version and the CPU.
const char *machine_lines(struct context *context, const struct target *target);

// The names of the lines in which two sets of circumstances differ, such as "rules, cpu".
const char *differing_lines(struct context *context, const char *ours, const char *theirs);

static inline struct bytes string_bytes(const char *text) {
    return (struct bytes){text, __builtin_strlen(text)};
}
