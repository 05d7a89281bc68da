// Any contraction as [batch, M, K] times [batch, K, N]. The strides tell each axis's role, so every
// layout is one case, and an operand is copied only if its axes of one role cannot be merged.
#include "jit/evaluator/matmul.h"

#include "ir/build.h"

enum role_of_axis {
    BATCH,
    ROWS,
    COLUMNS,
    DEPTH,
};

static const enum role_of_axis roles_in[][3] = {
    {BATCH, ROWS, DEPTH}, {BATCH, DEPTH, COLUMNS}, {BATCH, ROWS, COLUMNS}};

enum {
    RESULT = 2
};

struct job {
    const struct interpreter *interpreter;
    struct contraction contraction;
    int64_t extents[2 * MAX_RANK];
    int64_t strides[2][2 * MAX_RANK]; // of each operand along each label
    enum role_of_axis roles[2 * MAX_RANK];
    struct onednn_matmul call; // holds a reference to each of its tensors
};

static void assign_roles(struct job *job, const struct matmul *matmul,
                         const struct tensor *sources) {
    const struct contraction *contraction = &job->contraction;
    for (int side = 0; side < 2; side++) {
        const struct axis_view *view = &matmul->views[side];
        for (int axis = 0; axis < view->rank; axis++) {
            if (view->source[axis] != SPREAD)
                job->strides[side][contraction->labels[side][axis]] =
                    sources[side].strides[view->source[axis]];
        }
    }
    for (int label = 0; label < contraction->label_count; label++) {
        if (has_axis(contraction->summed, label))
            job->roles[label] = DEPTH;
        else if (has_axis(contraction->in_operand[0], label) && job->strides[1][label] == 0)
            job->roles[label] = ROWS;
        else
            job->roles[label] = job->strides[0][label] == 0 ? COLUMNS : BATCH;
    }
}

// A tensor with its axes in three groups, and the same with each group as one axis.
struct grouped {
    struct tensor axes, merged;
    bool mergeable;
};

// With `narrow`, a group along which the tensor does not move gets the extent 1.
static struct grouped group_axes(const struct job *job, const struct tensor *tensor,
                                 const int64_t *strides, const enum role_of_axis *roles,
                                 bool narrow) {
    struct grouped grouped = {*tensor, *tensor, true};
    grouped.axes.rank = 0;
    grouped.merged.rank = 3;
    for (int group = 0; group < 3; group++) {
        int first = grouped.axes.rank;
        int64_t extent = 1, stride = 0;
        bool moves = false;
        for (int label = 0; label < job->contraction.label_count; label++) {
            if (job->roles[label] != roles[group] || job->extents[label] == 1)
                continue;
            grouped.mergeable &= extent == 1 || stride == strides[label] * job->extents[label];
            extent *= job->extents[label];
            stride = strides[label];
            moves |= stride != 0;
            grouped.axes.shape[grouped.axes.rank] = job->extents[label];
            grouped.axes.strides[grouped.axes.rank++] = stride;
        }
        if (narrow && !moves) {
            grouped.axes.rank = first;
            extent = 1;
        }
        grouped.merged.shape[group] = extent;
        grouped.merged.strides[group] = stride;
    }
    return grouped;
}

// Whether each matrix is row-major or column-major, and comes after the one before. Gives axes of
// extent 1 the strides that say so.
static bool make_plain(struct tensor *tensor) {
    const int64_t *shape = tensor->shape;
    int64_t *strides = tensor->strides;
    int inner = shape[2] == 1 || strides[2] == 1 ? 2 : 1, outer = 3 - inner;
    if (shape[inner] == 1)
        strides[inner] = 1;
    if (shape[outer] == 1)
        strides[outer] = shape[inner];
    if (shape[0] == 1)
        strides[0] = strides[outer] * shape[outer];
    return strides[inner] == 1 && strides[outer] >= shape[inner] &&
           strides[0] >= strides[outer] * shape[outer];
}

static bool copy_as(const struct job *job, const struct tensor *from, const int64_t *shape,
                    enum dtype dtype, struct tensor *copy) {
    if (!tensor_create(job->interpreter->context, dtype, 3, shape, copy))
        return false;
    tensor_copy(from, copy, job->interpreter->threads);
    return true;
}

// Replaces a tensor that the job holds by one of `dtype`.
static bool convert(const struct job *job, struct tensor *tensor, enum dtype dtype) {
    struct tensor copy;
    if (tensor->dtype == dtype)
        return true;
    if (!copy_as(job, tensor, tensor->shape, dtype, &copy))
        return false;
    tensor_release(tensor);
    *tensor = copy;
    return true;
}

static bool take_operand(const struct job *job, const struct tensor *source, int side,
                         struct tensor *matrices) {
    struct grouped grouped = group_axes(job, source, job->strides[side], roles_in[side], false);
    if (!grouped.mergeable || !make_plain(&grouped.merged))
        return copy_as(job, &grouped.axes, grouped.merged.shape, source->dtype, matrices);
    *matrices = tensor_share(&grouped.merged);
    return true;
}

static bool take_step(const struct job *job, const struct tensor *source, struct tensor *operand) {
    struct grouped grouped = group_axes(job, source, source->strides, roles_in[RESULT], true);
    return copy_as(job, &grouped.axes, grouped.merged.shape, DTYPE_F32, operand);
}

static bool is_library_type(enum dtype dtype) {
    return dtype == DTYPE_F32 || dtype == DTYPE_BF16 || dtype == DTYPE_F16;
}

static bool try_library(struct job *job, enum dtype dtype) {
    struct context *context = job->interpreter->context;
    struct onednn_matmul *call = &job->call;
    int64_t shape[] = {call->a.shape[0], call->a.shape[1], call->b.shape[2]};
    tensor_release(&call->result);
    return tensor_create(context, is_library_type(dtype) ? dtype : DTYPE_F32, 3, shape,
                         &call->result) &&
           onednn_multiply(context, call, job->interpreter->threads);
}

// Gives each step's operand the result's shape.
static bool spread_steps(struct job *job) {
    int64_t shape[] = {job->call.a.shape[0], job->call.a.shape[1], job->call.b.shape[2]};
    for (int i = 0; i < job->call.step_count; i++) {
        struct tensor *operand = &job->call.operands[i], spread = *operand, copy;
        for (int axis = 0; axis < 3; axis++) {
            spread.strides[axis] = operand->shape[axis] == 1 ? 0 : operand->strides[axis];
            spread.shape[axis] = shape[axis];
        }
        if (!copy_as(job, &spread, shape, DTYPE_F32, &copy))
            return false;
        tensor_release(operand);
        *operand = copy;
    }
    return true;
}

// Tries the operands as they are, then widened, and then with no broadcast in the steps, since
// oneDNN has fast code for only some types and broadcasts.
static bool multiply_by_library(struct job *job, enum dtype dtype) {
    struct context *context = job->interpreter->context;
    struct onednn_matmul *call = &job->call;
    // oneDNN 3.13 misplaces a broadcast step in a batch of transposed matrices times vectors.
    if (call->b.shape[2] == 1 && !spread_steps(job))
        return false;
    bool done =
        is_library_type(call->a.dtype) && call->a.dtype == call->b.dtype && try_library(job, dtype);
    done = done || (!failed(context) && convert(job, &call->a, DTYPE_F32) &&
                    convert(job, &call->b, DTYPE_F32) && try_library(job, DTYPE_F32));
    call->at_any_speed = true;
    done = done || (!failed(context) && spread_steps(job) && try_library(job, DTYPE_F32));
    return done && convert(job, &call->result, dtype);
}

static bool multiply_by_interpreter(struct job *job) {
    struct context *context = job->interpreter->context;
    struct graph *graph = graph_create(context, NULL);
    struct tensor operands[] = {job->call.a, job->call.b};
    struct node *inputs[2];
    for (int side = 0; side < 2; side++) {
        const struct dim *shape[3];
        for (int axis = 0; axis < 3; axis++)
            shape[axis] = dim_constant(context, operands[side].shape[axis]);
        inputs[side] =
            graph_add_input(graph, side ? "b" : "a", operands[side].dtype, shape, 3, NULL);
    }
    struct node *product = build_contract(graph, "bmk,bkn->bmn", inputs[0], inputs[1]);
    return product && interpret_node(job->interpreter, product, operands, &job->call.result);
}

// The job's dense result, with the axes of the contraction.
static struct tensor ungroup_result(const struct job *job, int rank) {
    struct tensor result = tensor_share(&job->call.result);
    result.rank = rank;
    for (int group = 0; group < 3; group++) {
        int64_t stride = job->call.result.strides[group];
        for (int label = rank - 1; label >= 0; label--) {
            if (job->roles[label] == roles_in[RESULT][group]) {
                result.shape[label] = job->extents[label];
                result.strides[label] = stride;
                stride *= job->extents[label];
            }
        }
    }
    return result;
}

struct request {
    struct job job;
    const struct matmul *matmul;
    const struct tensor *sources;
    struct tensor *result;
};

static void compute(void *data) {
    struct request *request = data;
    struct job *job = &request->job;
    const struct matmul *matmul = request->matmul;
    for (int label = 0; label < job->contraction.label_count; label++) {
        if (!dim_evaluate(job->contraction.extents[label], job->interpreter->symbols,
                          &job->extents[label]))
            abandon(job->interpreter->context, FAILURE_LIMIT, "an extent overflows 64 bits");
    }
    assign_roles(job, matmul, request->sources);
    bool ready = take_operand(job, &request->sources[0], 0, &job->call.a) &&
                 take_operand(job, &request->sources[1], 1, &job->call.b);
    for (int i = 0; ready && i < matmul->step_count; i++) {
        job->call.ops[job->call.step_count++] = matmul->ops[i];
        ready = take_step(job, &request->sources[2 + i], &job->call.operands[i]);
    }
    if (ready && (matmul->by_library ? multiply_by_library(job, matmul->dtype)
                                     : multiply_by_interpreter(job)))
        *request->result = ungroup_result(job, matmul->product->rank);
}

bool matmul_compute(const struct interpreter *interpreter, const struct matmul *matmul,
                    const struct tensor *sources, struct tensor *result) {
    struct request request = {
        {interpreter, contraction_of(matmul->product)}, matmul, sources, result};
    bool computed = context_guard(interpreter->context, compute, &request);
    struct onednn_matmul *call = &request.job.call;
    tensor_release(&call->a);
    tensor_release(&call->b);
    tensor_release(&call->result);
    for (int i = 0; i < MAX_EPILOGUE_STEPS; i++)
        tensor_release(&call->operands[i]);
    return computed;
}
