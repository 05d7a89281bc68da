// A rows kernel's plan. Its one field is `block`, which is forced as a product's is.
#include "codegen/schedule/product/request.h"
#include "codegen/schedule/rows/rows.h"

#include <inttypes.h>

struct row_block choose_row_block(struct lowering *lowering, const struct dim *rows,
                                  const struct dim *width, int64_t chunk, int64_t elements,
                                  bool holds_rows) {
    struct builder *builder = lowering->builder;
    const struct kernel *kernel = lowering->kernel;
    // A copy of an input has the position of the kernel that it comes before, and no plan.
    bool has_plan = lowering->memory->plan->kernels.items[kernel->position] == kernel;
    struct plan_request request = plan_request_for(
        builder->context, has_plan ? lowering->memory->options.plan : NULL, kernel);
    for (int field = 0; field < FIELD_COUNT; field++)
        require_possible(&request, field, field == FIELD_BLOCK, "its one field is block");
    int64_t size[] = {0, chunk};
    requested_sizes(&request, FIELD_BLOCK, size, COUNT_OF(size));

    struct row_block block = {.chunk = fixed(builder, size[1])};
    const struct dim *held = holds_rows ? width : clamped(builder, width, 1, block.chunk);
    block.height = size[0] ? clamped(builder, fixed(builder, size[0]), 1, rows)
                           : rows_within(builder, elements, held, rows);
    if (!size[0] && dim_is_constant(held))
        size[0] = rows_within(builder, elements, held, fixed(builder, elements))->constant;
    if (has_plan)
        lowering->step.plan =
            size[0] ? formatted(builder->context, "block=%" PRId64 "x%" PRId64, size[0], size[1])
                    : formatted(builder->context, "block=autox%" PRId64, size[1]);
    return block;
}
