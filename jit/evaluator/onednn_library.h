// oneDNN's functions, from a library that is opened on first use.
//
// Its symbols have no versions, and it exports its internals too. Linked in the usual way, our
// oneDNN and a host's other one would call into each other.
#pragma once

#include "ir/context.h"

#include <oneapi/dnnl/dnnl.h>

#if DNNL_VERSION_MAJOR >= 3
#define ONEDNN_VERSIONED_FUNCTIONS(FUNCTION)                                                       \
    FUNCTION(matmul_primitive_desc_create)                                                         \
    FUNCTION(memory_desc_create_with_strides)                                                      \
    FUNCTION(memory_desc_destroy)
#else
#define ONEDNN_VERSIONED_FUNCTIONS(FUNCTION)                                                       \
    FUNCTION(matmul_desc_init)                                                                     \
    FUNCTION(memory_desc_init_by_strides)                                                          \
    FUNCTION(primitive_desc_create)
#endif

#define ONEDNN_FUNCTIONS(FUNCTION)                                                                 \
    ONEDNN_VERSIONED_FUNCTIONS(FUNCTION)                                                           \
    FUNCTION(engine_create)                                                                        \
    FUNCTION(engine_destroy)                                                                       \
    FUNCTION(get_effective_cpu_isa)                                                                \
    FUNCTION(memory_create)                                                                        \
    FUNCTION(memory_destroy)                                                                       \
    FUNCTION(post_ops_append_binary)                                                               \
    FUNCTION(post_ops_create)                                                                      \
    FUNCTION(post_ops_destroy)                                                                     \
    FUNCTION(primitive_attr_create)                                                                \
    FUNCTION(primitive_attr_destroy)                                                               \
    FUNCTION(primitive_attr_set_fpmath_mode)                                                       \
    FUNCTION(primitive_attr_set_post_ops)                                                          \
    FUNCTION(primitive_create)                                                                     \
    FUNCTION(primitive_desc_destroy)                                                               \
    FUNCTION(primitive_desc_query)                                                                 \
    FUNCTION(primitive_destroy)                                                                    \
    FUNCTION(primitive_execute)                                                                    \
    FUNCTION(stream_create)                                                                        \
    FUNCTION(stream_destroy)                                                                       \
    FUNCTION(stream_wait)

struct onednn_library {
#define FUNCTION(name) __typeof__(dnnl_##name) *name; // NOLINT(bugprone-macro-parentheses)
    ONEDNN_FUNCTIONS(FUNCTION)
#undef FUNCTION
};

// Both are for work under process_use_library(). The second gives NULL on an error.
bool onednn_is_present(void);
const struct onednn_library *onednn_library(struct context *context);
