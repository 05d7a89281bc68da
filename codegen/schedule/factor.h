// Multiplying blocks of two operands: choosing the instruction, and bringing each operand to where
// the mma can read it. Casts, dequantising and any other prologue happen on that way.
#pragma once

#include "codegen/schedule/maps.h"

// A block of an operand. `across` is the product's rows for the left one, and its columns for the
// right one.
struct factor {
    const struct expr *value;
    struct span across, depth;
};

// How steps of the depth are gathered into the elements of a packed operand.
struct packing {
    enum dtype element;
    int grouping;     // steps in each
    int width, lanes; // of a panel, and of one of its vectors
    bool widens;      // small integers to 16 bits
    bool needs_rows;  // the words of a row of the left operand must follow one another
};

// As the tile's instruction takes its operands.
struct packing packing_of(struct register_tile tile);

// With at most this many rows, packing the right operand costs more than it saves.
enum {
    GEMV_ROWS = 4
};

// The scalar operations of a map that take as long as that many multiply-adds of a product.
const struct dim *product_cost(const struct builder *builder, const struct dim *multiply_adds);

// Whether an mma can use those columns of a tensor, which has no room beyond them.
bool fits_columns(const struct target *target, struct packing packing, struct span columns);

// Whether vectors load an operand better along the depth than across it.
bool runs_along_depth(struct builder *builder, struct factor factor);
// Whether rows this many elements apart may all fall in a few sets of a cache.
bool shares_cache_sets(const struct dim *stride);
// Whether the mma can read a left operand where it is.
bool left_in_place(struct builder *builder, struct packing packing, struct factor factor,
                   struct matrix *matrix);
// A matrix, as yet in no buffer, for a copy of the left operand, and the elements that it takes.
struct matrix lay_out_left(struct builder *builder, struct packing packing, struct factor factor,
                           const struct dim **elements);
void pack_left(struct builder *builder, struct packing packing, struct factor factor,
               struct matrix to);
struct matrix stage_left(struct builder *builder, struct packing packing, struct factor factor);
bool right_in_place(struct builder *builder, struct packing packing, struct factor factor,
                    struct panels *panels);
// The same where its rows are so near together that packing would gain nothing.
bool is_as_if_packed(struct builder *builder, struct packing packing, struct factor factor,
                     struct panels *panels);
struct panels stage_right(struct builder *builder, struct packing packing, struct factor factor);

// Panels, as yet in no buffer, for a right operand of that size, and the elements that they take.
struct panels lay_out_panels(struct builder *builder, struct packing packing,
                             const struct dim *columns, const struct dim *depth);
const struct dim *panel_elements(struct builder *builder, struct packing packing,
                                 struct panels panels, const struct dim *columns);
void pack_right(struct builder *builder, struct packing packing, struct factor factor,
                struct panels to);
// The part of `panels` from a column that starts a panel, and from a step of the depth, on.
struct panels panels_from(struct builder *builder, struct packing packing, struct panels panels,
                          const struct expr *column, const struct expr *depth);

struct block_product {
    struct register_tile tile;
    struct span rows, columns, depth;
    struct matrix result;
    const struct expr *accumulate;
    bool prefetches_right;
    struct upcoming upcoming[MAX_UPCOMING];
    struct prefetch ahead;
    bool is_one_tile; // there are no more rows than the tile has
};

void add_mma(struct builder *builder, const struct block_product *product, struct matrix left,
             struct panels right);

// result += left * right for a few rows, all of them, reading each element of `right` once and
// storing none. This one is in gemv.c.
void add_gemv(struct builder *builder, struct factor left, struct factor right,
              struct matrix result, enum dtype dtype);
