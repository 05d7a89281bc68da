// Tables of the functions that work at compile time. Each ends with an entry that has no name.
#pragma once

#include "ir/text/machine.h"

typedef const struct value *argument_list;

#define FUNCTION(name, apply, ...)                                                                 \
    {CALLEE_FUNCTION, name, (const struct parameter[]){__VA_ARGS__},                               \
     COUNT_OF(((const struct parameter[]){__VA_ARGS__})), .function = (apply)}

extern const struct callee tensor_functions[], list_functions[];

static inline struct value integer(struct machine *machine, int64_t value) {
    return value_integer(machine->context, value);
}
