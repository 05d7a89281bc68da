// A scan along rows: each vector by doubling distances, and then onto the total so far.
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/operation.h"

static ssa scan_vector(struct code *code, const struct scan *scan, ssa vector, ssa identity) {
    int lanes = ssa_length(vector);
    for (int distance = 1; distance < lanes; distance *= 2) {
        ssa earlier = ssa_slice(code, identity, vector, lanes - distance, 1, lanes);
        vector = operation_combine(code, scan->combine, scan->dtype, earlier, vector);
    }
    return vector;
}

static void scan_row(struct code *code, const struct scan *scan, ssa row, ssa columns) {
    int lanes = code->target->vector_bytes * 8 / dtype_table[scan->dtype].bits;
    LLVMTypeRef type = register_type(code, scan->dtype);
    ssa identity = ssa_splat(
        code, register_constant(code, scan->dtype, scalar_identity(scan->combine, scan->dtype)),
        lanes);
    ssa total = identity;
    struct loop loop = {ssa_i64(code, 0), columns, lanes, .carried = &total, .carried_count = 1};
    ssa pointer = ssa_advance(code, type, row, loop_open(code, &loop));
    ssa own = scan_vector(code, scan, ssa_load(code, LLVMTypeOf(identity), pointer), identity);
    ssa_store(code, operation_combine(code, scan->combine, scan->dtype, total, own), pointer);
    // The next vector waits for this one instruction alone.
    total = operation_combine(code, scan->combine, scan->dtype, total,
                              ssa_slice(code, own, NULL, lanes - 1, 0, lanes));
    loop_close(code, &loop);
}

void emit_scan(struct emitter *emitter, const struct scan *scan) {
    struct code *code = emitter->code;
    LLVMTypeRef type = register_type(code, scan->dtype);
    ssa first = matrix_address(emitter, &scan->tile, type);
    ssa stride = evaluate_dim(emitter, scan->tile.row_stride);
    ssa columns = evaluate_expr(emitter, scan->columns);
    struct loop rows = {ssa_i64(code, 0), evaluate_expr(emitter, scan->rows), 1};
    ssa row = loop_open(code, &rows);
    scan_row(code, scan, ssa_advance(code, type, first, ssa_mul(code, row, stride)), columns);
    loop_close(code, &rows);
}
