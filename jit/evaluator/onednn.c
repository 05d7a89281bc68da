#include "jit/evaluator/onednn.h"

#include "jit/evaluator/onednn_library.h"
#include "jit/host/process.h"

#include <omp.h>
#include <string.h>

enum {
    ARGUMENT_A,
    ARGUMENT_B,
    ARGUMENT_RESULT,
    FIRST_STEP,
    MAX_ARGUMENTS = FIRST_STEP + MAX_EPILOGUE_STEPS,
};

// Everything that one call makes. Each of oneDNN's destructors accepts NULL.
struct call {
    const struct onednn_library *dnnl;
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_post_ops_t steps;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    dnnl_memory_desc_t layouts[MAX_ARGUMENTS];
    dnnl_exec_arg_t arguments[MAX_ARGUMENTS];
};

#define TRY(expression)                                                                            \
    do {                                                                                           \
        dnnl_status_t tried = (expression);                                                        \
        if (tried != dnnl_success)                                                                 \
            return tried;                                                                          \
    } while (0)

// Version 3 made layouts opaque, and dropped the descriptor of an operation.
#if DNNL_VERSION_MAJOR >= 3
#define LAYOUT(call, argument) ((call)->layouts[argument])
#define create_layout memory_desc_create_with_strides
#define destroy_layout(call, layout) (call)->dnnl->memory_desc_destroy(layout)

static dnnl_status_t describe(struct call *call) {
    return call->dnnl->matmul_primitive_desc_create(
        &call->description, call->engine, LAYOUT(call, ARGUMENT_A), LAYOUT(call, ARGUMENT_B), NULL,
        LAYOUT(call, ARGUMENT_RESULT), call->attributes);
}
#else
#define LAYOUT(call, argument) (&(call)->layouts[argument])
#define create_layout memory_desc_init_by_strides
#define destroy_layout(call, layout) ((void)(layout))

static dnnl_status_t describe(struct call *call) {
    dnnl_matmul_desc_t operation;
    TRY(call->dnnl->matmul_desc_init(&operation, LAYOUT(call, ARGUMENT_A), LAYOUT(call, ARGUMENT_B),
                                     NULL, LAYOUT(call, ARGUMENT_RESULT)));
    return call->dnnl->primitive_desc_create(&call->description, &operation, call->attributes,
                                             call->engine, NULL);
}
#endif

static dnnl_status_t add_argument(struct call *call, int argument, int name,
                                  const struct tensor *tensor) {
    static const dnnl_data_type_t types[DTYPE_COUNT] = {
        [DTYPE_F32] = dnnl_f32, [DTYPE_BF16] = dnnl_bf16, [DTYPE_F16] = dnnl_f16,
        [DTYPE_S32] = dnnl_s32, [DTYPE_S8] = dnnl_s8,     [DTYPE_U8] = dnnl_u8};
    dnnl_data_type_t type = types[tensor->dtype];
    dnnl_dims_t shape = {0}, strides = {0};
    memcpy(shape, tensor->shape, (size_t)tensor->rank * sizeof *shape);
    memcpy(strides, tensor->strides, (size_t)tensor->rank * sizeof *strides);
    TRY(call->dnnl->create_layout(&call->layouts[argument], tensor->rank, shape, type, strides));
    call->arguments[argument].arg = name;
    char *data = (char *)tensor->data + tensor->offset * (dtype_table[tensor->dtype].bits / 8);
    return call->dnnl->memory_create(&call->arguments[argument].memory, LAYOUT(call, argument),
                                     call->engine, data);
}

static dnnl_alg_kind_t algorithm(enum op op) {
    switch (op) {
    case OP_ADD:
        return dnnl_binary_add;
    case OP_SUB:
        return dnnl_binary_sub;
    case OP_MUL:
        return dnnl_binary_mul;
    default:
        return dnnl_binary_div;
    }
}

// The scale and the bias are steps after the product, because the two versions apply their own
// scale and bias in different orders.
static dnnl_status_t prepare(struct call *call, const struct onednn_matmul *matmul) {
    TRY(call->dnnl->engine_create(&call->engine, dnnl_cpu, 0));
    TRY(call->dnnl->stream_create(&call->stream, call->engine, dnnl_stream_default_flags));
    TRY(add_argument(call, ARGUMENT_A, DNNL_ARG_SRC, &matmul->a));
    TRY(add_argument(call, ARGUMENT_B, DNNL_ARG_WEIGHTS, &matmul->b));
    TRY(add_argument(call, ARGUMENT_RESULT, DNNL_ARG_DST, &matmul->result));
    TRY(call->dnnl->post_ops_create(&call->steps));
    for (int i = 0; i < matmul->step_count; i++) {
        TRY(add_argument(call, FIRST_STEP + i, DNNL_ARG_ATTR_MULTIPLE_POST_OP(i) | DNNL_ARG_SRC_1,
                         &matmul->operands[i]));
        TRY(call->dnnl->post_ops_append_binary(call->steps, algorithm(matmul->ops[i]),
                                               LAYOUT(call, FIRST_STEP + i)));
    }
    TRY(call->dnnl->primitive_attr_create(&call->attributes));
    // A host may have let oneDNN round f32 operands by default.
    TRY(call->dnnl->primitive_attr_set_fpmath_mode(call->attributes, dnnl_fpmath_mode_strict));
    TRY(call->dnnl->primitive_attr_set_post_ops(call->attributes, call->steps));
    return describe(call);
}

// oneDNN's last resort is a plain loop, which is far slower than copying the operands.
static bool is_last_resort(const struct call *call) {
    const char *name = NULL;
    call->dnnl->primitive_desc_query(call->description, dnnl_query_impl_info_str, 0, (void *)&name);
    return name && strncmp(name, "ref", 3) == 0;
}

// Without VNNI, which a host can forbid it, oneDNN clamps each pair of products to 16 bits.
static bool would_saturate(const struct call *call, const struct onednn_matmul *matmul) {
    const unsigned vnni = dnnl_cpu_isa_avx512_core_vnni;
    return matmul->b.dtype == DTYPE_S8 && (call->dnnl->get_effective_cpu_isa() & vnni) != vnni;
}

static dnnl_status_t execute(struct call *call, const struct onednn_matmul *matmul) {
    if (would_saturate(call, matmul))
        return dnnl_unimplemented;
    TRY(prepare(call, matmul));
    if (!matmul->at_any_speed && is_last_resort(call))
        return dnnl_unimplemented;
    TRY(call->dnnl->primitive_create(&call->primitive, call->description));
    TRY(call->dnnl->primitive_execute(call->primitive, call->stream,
                                      FIRST_STEP + matmul->step_count, call->arguments));
    return call->dnnl->stream_wait(call->stream);
}

static void destroy(struct call *call) {
    for (int i = 0; i < MAX_ARGUMENTS; i++) {
        call->dnnl->memory_destroy(call->arguments[i].memory);
        destroy_layout(call, call->layouts[i]);
    }
    call->dnnl->primitive_destroy(call->primitive);
    call->dnnl->primitive_desc_destroy(call->description);
    call->dnnl->primitive_attr_destroy(call->attributes);
    call->dnnl->post_ops_destroy(call->steps);
    call->dnnl->stream_destroy(call->stream);
    call->dnnl->engine_destroy(call->engine);
}

struct request {
    struct context *context;
    const struct onednn_matmul *matmul;
    int threads;
    dnnl_status_t status;
};

static void multiply(void *data) {
    struct request *request = data;
    struct call call = {onednn_library(request->context)};
    if (!call.dnnl)
        return;
    int hosts_threads = omp_get_max_threads();
    omp_set_num_threads(request->threads);
    request->status = execute(&call, request->matmul);
    destroy(&call);
    omp_set_num_threads(hosts_threads);
}

bool onednn_multiply(struct context *context, const struct onednn_matmul *matmul, int threads) {
    struct request request = {context, matmul, threads};
    if (!process_use_library(context, multiply, &request))
        return false;
    if (request.status == dnnl_out_of_memory)
        fail(context, FAILURE_MEMORY, "oneDNN ran out of memory in a matmul");
    else if (request.status != dnnl_success && matmul->at_any_speed)
        fail(context, FAILURE_INTERNAL, "oneDNN failed a matmul with status %d",
             (int)request.status);
    return request.status == dnnl_success;
}
