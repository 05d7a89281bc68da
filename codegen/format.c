#include "codegen/format.h"

const char *const format_names[FORMAT_COUNT] = {"plain", "words", "groups", "scaled"};

int group_rows(const struct format *format) {
    return format->group / codes_per_word(format);
}

// Whole vectors, so that the rows stay aligned.
int header_words(const struct format *format, struct register_tile tile) {
    if (!has_groups(format))
        return 0;
    int bits = dtype_table[format->scales].bits +
               (format->has_zeros ? dtype_table[format->zeros].bits : 0);
    return ((tile.vectors * bits) + 31) / 32 * tile.lanes;
}

int group_words(const struct format *format, struct register_tile tile) {
    return header_words(format, tile) + (group_rows(format) * tile_width(tile));
}

int row_bytes(const struct format *format, struct register_tile tile) {
    if (!has_groups(format))
        return tile_width(tile) * dtype_table[tile.instruction->sum].bits / 8;
    return ((4 * group_words(format, tile)) + group_rows(format) - 1) / group_rows(format);
}

const char *format_text(struct context *context, const struct format *format) {
    struct text text = {0};
    append(context, &text, "%s", format_names[format->kind]);
    if (format->kind == FORMAT_PLAIN)
        return text.bytes;
    append(context, &text, ".%s%s", dtype_table[format->codes].name,
           format->has_table ? ".table" : "");
    if (has_groups(format))
        append(context, &text, ".%d.%s", format->group, dtype_table[format->scales].name);
    if (format->has_zeros)
        append(context, &text, ".less_%s", dtype_table[format->zeros].name);
    if (format->zero)
        append(context, &text, ".less_%d", format->zero);
    if (format->rounding != DTYPE_F32)
        append(context, &text, ".to_%s", dtype_table[format->rounding].name);
    return text.bytes;
}
