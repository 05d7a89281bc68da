// Which tiles of a chain are open.
//
//   closed.c      finds the mask in the row program
//   intervals.c   bounds it over a block of queries and a range of keys, by interval arithmetic
//   summaries.c   tabulates by tile what arithmetic cannot bound, once for all heads and layers
//   open_tiles.c  lists a block's open tiles, and passes over whole ranges of closed ones
#pragma once

#include "codegen/schedule/chain/masks/closed.h"

struct chain;
struct tiles;

// A range of keys is a block, or FAN_OUT ranges of the level below.
enum {
    FAN_OUT = 32,
    MOST_LEVELS = 3,
};

struct key_level {
    const struct dim *count;  // of its ranges
    const struct expr *range; // the current one
    int64_t blocks;           // in each
    const struct expr *may_be_open;
    const struct expr *highest; // an additive mask's bound
};

// The least or the greatest of a value in each range of keys, and block of queries if it varies.
struct summary {
    const struct expr *value;
    enum op combine;
    const struct buffer *table;
    bool is_new; // no earlier chain has filled the table
};

struct mask {
    struct closure closure;
    struct key_level levels[MOST_LEVELS];
    int level_count;
    LIST(struct summary) summaries;
    expr_list query_values;      // that are bounded by looking at each query,
    store_list query_bounds;     // with these stores
    bool is_loose;               // a tile that may be open is worth testing
    const struct buffer *blocks; // the list of open ones, or NULL if there is no mask
    const struct expr *count;
    // NULL, or what the mask says of each query alone, and the rows up to a block's last open one.
    const struct expr *is_open_row, *open_rows;
};

// intervals.c

// Bounds the closure at each level. False if that could never close a tile.
bool bound_mask(struct chain *chain);

// summaries.c

// The load of the current range's entry. Of a value that varies with the query too, a tile that
// is open may be given any open value.
const struct expr *summary_of(struct chain *chain, const struct expr *value, enum op combine,
                              int level);
// Adds the phases that fill the tables.
void add_summaries(struct chain *chain);
// Sets `place` to the greatest `value` in the current tile, or to any that shows it to be open.
void probe_tile(struct chain *chain, const struct expr *place, const struct expr *value);

// open_tiles.c

// Finds the mask, if there is one, and gives its list a place.
void find_mask(struct chain *chain);
void list_open_tiles(struct chain *chain);
void open_every_tile(struct chain *chain);
struct tiles open_tiles(struct chain *chain);
const struct expr *skips_tiles(struct chain *chain);
// The same for the current query, which may also be beyond the rows that are computed.
const struct expr *skips_keys(struct chain *chain);
struct span open_queries(struct chain *chain);
// The block of keys at a place in the list.
const struct expr *listed_block(struct chain *chain, const struct expr *place);
// The ranges of the level below that make up the current one of `level`.
struct span inner_ranges(struct chain *chain, int level);
