#include "codegen/schedule/product/plan.h"

#include <inttypes.h>

const struct field_info plan_fields[FIELD_COUNT] = {
    [FIELD_ALGORITHM] = {"algorithm", {"gemm", "gemv"}},
    [FIELD_RIGHT] = {"right", {"0", "1"}},
    [FIELD_INSTRUCTION] = {"instruction"},
    [FIELD_TILE] = {"tile"},
    [FIELD_FORMAT] = {"format"},
    [FIELD_A] = {"a", {"in_place", "packed"}},
    [FIELD_B] = {"b", {"in_place", "packed", "prepared"}},
    [FIELD_SUMS] = {"sums", {"scratch", "result"}},
    [FIELD_SPLIT] = {"split", {"rows", "columns", "depth"}},
    [FIELD_BLOCK] = {"block"},
    [FIELD_STRIP] = {"strip"},
    [FIELD_PANEL_ROWS] = {"panel_rows"},
    [FIELD_DECODED_ROWS] = {"decoded_rows"},
    [FIELD_PREFETCH] = {"prefetch"},
};

static const char *number(struct context *context, int64_t value) {
    return formatted(context, "%" PRId64, value);
}

// A field that the plan has no use for is left out.
const char *product_plan_text(struct context *context, const struct product_plan *plan) {
    const char *values[FIELD_COUNT] = {
        [FIELD_ALGORITHM] = plan_fields[FIELD_ALGORITHM].words[plan->algorithm],
        [FIELD_RIGHT] = plan_fields[FIELD_RIGHT].words[plan->right],
        [FIELD_SUMS] = plan_fields[FIELD_SUMS].words[plan->sums],
        [FIELD_SPLIT] = plan_fields[FIELD_SPLIT].words[plan->split],
        [FIELD_BLOCK] = formatted(context, "%" PRId64 "x%" PRId64 "x%" PRId64, plan->block_rows,
                                  plan->block_columns, plan->block_depth),
    };
    if (plan->algorithm == ALGORITHM_GEMM) {
        values[FIELD_INSTRUCTION] = plan->tile.instruction->name;
        values[FIELD_TILE] = formatted(context, "%dx%d", plan->tile.rows, plan->tile.vectors);
        values[FIELD_FORMAT] = format_text(context, &plan->format);
        values[FIELD_A] = plan_fields[FIELD_A].words[plan->a];
        values[FIELD_B] = plan_fields[FIELD_B].words[plan->b];
        values[FIELD_STRIP] = number(context, plan->strip_rows);
        if (plan->b != ACCESS_PACKED)
            values[FIELD_PREFETCH] = number(context, plan->prefetch);
        if (plan->b == ACCESS_PREPARED)
            values[FIELD_PANEL_ROWS] = number(context, plan->panel_rows);
        if (plan->format.kind == FORMAT_WORDS || plan->format.kind == FORMAT_GROUPS)
            values[FIELD_DECODED_ROWS] = number(context, plan->decoded_rows);
    }
    struct text line = {0};
    for (int i = 0; i < FIELD_COUNT; i++)
        if (values[i])
            append(context, &line, "%s%s=%s", i ? " " : "", plan_fields[i].name, values[i]);
    return line.bytes;
}
