// oneDNN's matmul, behind one call that is the same for versions 2 and 3.
#pragma once

#include "ir/tensor.h"

enum {
    MAX_EPILOGUE_STEPS = 4
};

// result = (a b) op operand op operand ..., computed in f32 and rounded once to the result's type.
// Every tensor has rank 3, with a batch axis first, and positive strides. A step's operand is dense
// f32, and may have the extent 1 for a broadcast.
struct onednn_matmul {
    struct tensor a, b, result;
    int step_count;
    enum op ops[MAX_EPILOGUE_STEPS]; // add, sub, mul or div
    struct tensor operands[MAX_EPILOGUE_STEPS];
    bool at_any_speed;
};

// False on an error, and with no error if oneDNN has no fast code for this on this CPU.
bool onednn_multiply(struct context *context, const struct onednn_matmul *matmul, int threads);
