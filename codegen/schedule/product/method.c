// Chooses how an arranged product is multiplied: its algorithm, instruction and format, and whether
// the right operand is prepared.
#include "codegen/schedule/product/product.h"

#include <string.h>

enum {
    LONGEST_GROUP = 256, // a longer one repeats its scales
    LONGEST_SCALED_GROUP = 128,
    // With fewer rows, integers do not repay packing the right operand in every run.
    FEWEST_SCALED_ROWS = 16,
};

static bool has_whole(const struct dim *extent, int64_t unit) {
    return dim_is_constant(extent) && extent->constant > 0 && extent->constant % unit == 0;
}

// The type that a scale or zero point can be kept in, with no loss.
static enum dtype stored_type(const struct expr *value) {
    bool widens = value && value->kind == EXPR_APPLY && value->op == OP_CAST;
    enum dtype source = widens ? value->operands[0]->dtype : DTYPE_F32;
    if (is_small_integer(source))
        return dtype_is(source, FAMILY_SIGNED) ? DTYPE_S8 : DTYPE_U8;
    return source == DTYPE_F16 || source == DTYPE_BF16 ? source : DTYPE_F32;
}

// The longest run of up to `most` steps, a multiple of `unit`, that divides `period`.
static int longest_divisor(int64_t period, int unit, int most) {
    while (most > unit && period % most != 0)
        most -= unit;
    return most;
}

static struct format format_of(const struct quantized *operand) {
    enum dtype scales = stored_type(operand->scales);
    return (struct format){operand->scales ? FORMAT_GROUPS : FORMAT_WORDS,
                           operand->codes->dtype,
                           dtype_is(scales, FAMILY_FLOAT) ? scales : DTYPE_F32,
                           stored_type(operand->zeros),
                           operand->rounding,
                           operand->zeros != NULL,
                           operand->table != NULL,
                           operand->zero};
}

// The right operand's codes, as they are. Plain if it has none, or the instruction takes them.
static struct format exact_format(const struct product *product,
                                  const struct instruction *instruction) {
    const struct quantized *right = &product->right;
    if (!right->codes || product->ragged == RAGGED_DEPTH ||
        (right->codes == product->right_value && instruction->form == FORM_DOT))
        return (struct format){FORMAT_PLAIN};
    struct format format = format_of(right);
    int unit = codes_per_word(&format);
    if (!has_whole(product->depth.extent, unit) || dtype_table[instruction->sum].bits != 32)
        return (struct format){FORMAT_PLAIN};
    if (!right->scales)
        return format;
    format.group = longest_divisor(right->period ? right->period : product->depth.extent->constant,
                                   unit, LONGEST_GROUP);
    if (!right->period && format.group < LONGEST_GROUP / 4)
        format.group = LONGEST_GROUP;
    return format;
}

static bool is_integer_group(const struct quantized *operand) {
    return operand->codes && is_small_integer(operand->codes->dtype) && operand->scales &&
           !operand->table && operand->rounding == DTYPE_F32 &&
           operand->period % SCALED_CHUNK == 0 &&
           (!operand->zeros || is_small_integer(stored_type(operand->zeros)));
}

static bool has_integer_groups(const struct product *product) {
    const struct quantized *left = &product->left;
    return product->ragged != RAGGED_DEPTH && is_integer_group(left) &&
           is_integer_group(&product->right) && left->codes->dtype == DTYPE_S8 && !left->zeros &&
           left->zero == 0 && has_whole(product->depth.extent, SCALED_CHUNK);
}

// The codes are moved into the range that the instruction takes, and the zero with them.
static struct format scaled_format(const struct product *product,
                                   const struct instruction *instruction) {
    struct format format = format_of(&product->right);
    int bits = dtype_table[format.codes].bits;
    enum dtype codes = bits == 4 ? DTYPE_U4 : instruction->right;
    if (codes != format.codes)
        format.zero += (dtype_is(codes, FAMILY_SIGNED) ? -1 : 1) * (1 << (bits - 1));
    format.kind = FORMAT_SCALED;
    format.codes = codes;
    const int64_t periods[] = {product->depth.extent->constant, product->left.period,
                               product->right.period};
    format.group = LONGEST_SCALED_GROUP;
    for (int i = 0; i < COUNT_OF(periods); i++)
        while (periods[i] % format.group != 0)
            format.group /= 2;
    return format;
}

static bool can_prepare(const struct product *product, const struct format *format) {
    const struct quantized *right = &product->right;
    if (product->ragged == RAGGED_DEPTH)
        return false;
    if (format->kind == FORMAT_PLAIN)
        return is_preparable(product, product->right_value);
    return is_preparable(product, right->codes) && is_preparable(product, right->scales) &&
           is_preparable(product, right->zeros);
}

// Whether the right operand is decoded from something less than half its size.
static bool is_compressed(const struct product *product, const struct instruction *instruction) {
    expr_list parts = exprs_below(product->builder->context, &product->right_value, 1);
    int packed_bits = dtype_table[instruction->sum].bits / instruction->depth;
    for (int i = 0; i < parts.count; i++)
        if (parts.items[i]->kind == EXPR_LOAD &&
            2 * dtype_table[parts.items[i]->dtype].bits < packed_bits)
            return true;
    return false;
}

// A copy must be no slower to read than the original, and a gemv reads wide elements as fast in
// place.
static bool should_prepare(const struct product *product) {
    const struct product_plan *plan = &product->plan;
    if (plan->format.kind != FORMAT_PLAIN)
        return true;
    if (is_plain_load(product->right_value) && plan->tile.instruction->depth == 1)
        return !is_at_most(product->rows.extent, GEMV_ROWS);
    return !is_compressed(product, plan->tile.instruction);
}

// An mma that needs no packing either does better, once three rows keep it busy.
static bool suits_gemv(const struct product *product) {
    // Only packing can walk short runs.
    if (product->builder->has_runs &&
        scattered_loads(product->builder, product->right_value, product->column) &&
        scattered_loads(product->builder, product->right_value, product->step))
        return false;
    // Groups are multiplied a row at a time, which suits them if few have a second.
    if (product->ragged)
        return product->ragged == RAGGED_ROWS && dim_is_constant(product->batch.extent) &&
               is_at_most(product->rows.extent, product->batch.extent->constant / 2);
    struct panels panels;
    return is_at_most(product->rows.extent, 2) ||
           (is_at_most(product->rows.extent, GEMV_ROWS) &&
            !right_in_place(product->builder, packing_of(product->plan.tile), whole_right(product),
                            &panels));
}

static const struct instruction *choose_instruction(const struct product *product,
                                                    const struct plan_request *request,
                                                    bool in_groups) {
    return requested_instruction(request, product->builder->target, product->left_value->dtype,
                                 product->right_value->dtype, in_groups);
}

// The kind of format that is forced, or else `usual`. What follows the first dot is not a choice.
static enum format_kind requested_format(const struct plan_request *request,
                                         enum format_kind usual) {
    const char *text = request->values[FIELD_FORMAT];
    for (int kind = 0; text && kind < FORMAT_COUNT; kind++)
        if (strcspn(text, ".") == strlen(format_names[kind]) &&
            strncmp(text, format_names[kind], strlen(format_names[kind])) == 0)
            return (enum format_kind)kind;
    require_possible(request, FIELD_FORMAT, false, "expected plain, words, groups or scaled");
    return usual;
}

static bool choose_scaled(struct product *product, const struct plan_request *request) {
    if (!has_integer_groups(product) || requested_format(request, FORMAT_SCALED) != FORMAT_SCALED)
        return false;
    const struct instruction *instruction = choose_instruction(product, request, true);
    if (!instruction)
        return false;
    product->plan.tile = tile_for(product->builder->target, instruction);
    product->plan.format = scaled_format(product, instruction);
    return request->values[FIELD_FORMAT] || request->values[FIELD_INSTRUCTION] ||
           can_prepare(product, &product->plan.format) ||
           !is_at_most(product->rows.extent, FEWEST_SCALED_ROWS - 1);
}

void choose_method(struct product *product, const struct plan_request *request) {
    struct product_plan *plan = &product->plan;
    if (!choose_scaled(product, request)) {
        plan->tile =
            tile_for(product->builder->target, choose_instruction(product, request, false));
        plan->format = exact_format(product, plan->tile.instruction);
        if (requested_format(request, plan->format.kind) == FORMAT_PLAIN)
            plan->format = (struct format){FORMAT_PLAIN};
    }
    require_possible(request, FIELD_FORMAT,
                     requested_format(request, plan->format.kind) == plan->format.kind,
                     "its operands, or the target's instructions, do not allow that");

    bool is_constant = can_prepare(product, &plan->format);
    plan->b = requested_word(
        request, FIELD_B, is_constant && should_prepare(product) ? ACCESS_PREPARED : ACCESS_PACKED);
    require_possible(request, FIELD_B, plan->b != ACCESS_PREPARED || is_constant,
                     "the right operand is not constant, or constants are not packed");
    // What is packed in each run might as well be decoded on the way.
    if (plan->b != ACCESS_PREPARED && plan->format.kind != FORMAT_SCALED &&
        !request->values[FIELD_FORMAT])
        plan->format = (struct format){FORMAT_PLAIN};

    bool is_free = !request->values[FIELD_B] && !request->values[FIELD_TILE] &&
                   !request->values[FIELD_INSTRUCTION] && !request->values[FIELD_FORMAT];
    bool is_gemv = is_free && plan->b != ACCESS_PREPARED && plan->format.kind == FORMAT_PLAIN &&
                   suits_gemv(product);
    plan->algorithm =
        requested_word(request, FIELD_ALGORITHM, is_gemv ? ALGORITHM_GEMV : ALGORITHM_GEMM);
    if (plan->algorithm == ALGORITHM_GEMM)
        return;
    require_possible(request, FIELD_ALGORITHM, product->ragged != RAGGED_DEPTH,
                     "its groups divide the depth");
    require_possible(request, FIELD_ALGORITHM,
                     product->ragged || is_at_most(product->rows.extent, GEMV_ROWS),
                     "it needs a constant number of rows, at most 4");
    plan->format = (struct format){FORMAT_PLAIN};
    plan->b = ACCESS_IN_PLACE;
}
