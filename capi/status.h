// What every public function shares: turning failures into a status and a message, and crossing
// the boundary with text and with structs that may grow.
#pragma once

#include "ir/context.h"

#include <gradfuse/jit.h>

// That a constant of ours and a public one, of another enum, are equal.
#define SAME_VALUE(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #theirs)

// Leaves a message for jit_last_error(), for `return refuse(...)`.
jit_status refuse(jit_status status, const char *format, ...) PRINTF_LIKE(2, 3);

// Returns from a public function whose argument is NULL.
#define REQUIRE(argument)                                                                          \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return refuse(JIT_ERROR_INVALID, "%s: `%s` is NULL", __func__, #argument);             \
    } while (0)

// The context's failure, whose message it leaves for jit_last_error().
jit_status status_of(const struct context *context);

typedef void (*guarded_work)(struct context *context, void *data);

// Runs `work` under a guard in a context of its own, which is then released.
jit_status run_guarded(guarded_work work, void *data);
// The same in a context that lives on, such as a graph's, which is left free of errors.
jit_status run_guarded_in(struct context *context, guarded_work work, void *data);

// A copy for the caller to pass to jit_text_release(). Abandons the work if memory runs out.
char *text_for_caller(struct context *context, const char *text);

// Copies a caller's struct, which starts with its size and may be NULL, into `ours`. What an older
// caller lacks is zero; a newer caller's unknown fields must be zero.
jit_status read_sized(void *ours, size_t size, const void *theirs, const char *type);
// Refuses a caller's struct whose size was never set.
jit_status check_sized(const void *theirs, const char *type);
// Fills in as much of a caller's struct as its size has room for.
jit_status write_sized(void *theirs, const void *ours, size_t size, const char *type);
// The same for an item of an array whose first has passed check_sized().
void write_sized_item(void *array, int index, const void *ours, size_t size);

#define READ_SIZED(type, ours, theirs) read_sized((type *){ours}, sizeof(type), theirs, #type)
#define WRITE_SIZED(type, theirs, ours) write_sized((type *){theirs}, ours, sizeof(type), #type)

// Why a host's callback failed: this thread's last error, unless that is older than `count`.
unsigned error_count(void);
const char *error_since(unsigned count);
