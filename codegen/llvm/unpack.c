// Decodes panels once, for a product with too many rows to decode them for each tile.
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/microkernel/decode.h"

// `rows` holds where it reads and where it writes.
static void unpack_row(const struct decoder *decoder, ssa *rows) {
    struct code *code = decoder->code;
    LLVMTypeRef vector = LLVMVectorType(code->i32, (unsigned)decoder->tile.lanes);
    int64_t vectors = decoder->tile.vectors;
    for (int j = 0; j < vectors; j++) {
        ssa words = ssa_load(code, vector, ssa_advance(code, vector, rows[0], ssa_i64(code, j)));
        for (int step = 0; step < steps_per_word(decoder); step++)
            ssa_store(code, decode_step(decoder, words, j, step),
                      ssa_advance(code, vector, rows[1], ssa_i64(code, (step * vectors) + j)));
    }
    rows[0] = ssa_advance(code, vector, rows[0], ssa_i64(code, vectors));
    rows[1] = ssa_advance(code, vector, rows[1], ssa_i64(code, steps_per_word(decoder) * vectors));
}

static ssa panel_address(struct emitter *emitter, const struct panels *panels, ssa panel) {
    struct code *code = emitter->code;
    return ssa_advance(code, code->i32, matrix_address(emitter, &panels->matrix, code->i32),
                       ssa_mul(code, panel, evaluate_dim(emitter, panels->panel_stride)));
}

void emit_unpack(struct emitter *emitter, const struct unpack *unpack) {
    struct code *code = emitter->code;
    const struct panels *from = &unpack->from;
    ssa table = from->table ? evaluate_buffer(emitter, from->table) : NULL;
    struct decoder decoder = decoder_for(code, unpack->tile, &from->format, table);
    ssa depth = evaluate_expr(emitter, unpack->depth);
    struct loop columns = {.begin = ssa_i64(code, 0),
                           .end = evaluate_expr(emitter, unpack->columns),
                           .step = tile_width(unpack->tile)};
    ssa panel = ssa_immediate(code, LLVMUDiv, loop_open(code, &columns), columns.step);
    ssa rows[] = {panel_address(emitter, from, panel), panel_address(emitter, &unpack->to, panel)};
    struct loop groups = {.carried = rows, .carried_count = COUNT_OF(rows)};
    struct loop words = {.begin = ssa_i64(code, 0),
                         .end = open_groups(&decoder, &groups, depth, &rows[0]),
                         .step = 1,
                         .at_least_once = true,
                         .carried = rows,
                         .carried_count = COUNT_OF(rows)};
    loop_open(code, &words);
    unpack_row(&decoder, rows);
    loop_close(code, &words);
    loop_close(code, &groups);
    loop_close(code, &columns);
}
