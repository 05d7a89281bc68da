// The tile IR: what schedules build and the emitter reads.
//
// A kernel is a list of phases with a barrier after each. A phase is a number of independent tasks
// that threads take in any order, perhaps for several rounds. A task is a tree of loops and
// conditions over five statements that work on whole tiles: map, mma, unpack, transpose and scan.
#pragma once

#include "codegen/expr.h"
#include "codegen/format.h"

// `variable` takes each value from `begin` up to but excluding `begin + count`. The count may be 0.
struct span {
    const struct expr *variable, *begin, *count;
};

// buffer[index] = value, or combine(buffer[index], value), in the type of `value`.
struct store {
    const struct buffer *buffer;
    const struct expr *index, *value;
    const struct expr *guard; // NULL, or where it is false nothing is accessed
    bool combines;
    enum op combine;
    // For a combining store whose index is the same in every column: the target is one vector's
    // worth of elements from `index` on, and each value may go to any of them.
    bool spreads;
};

typedef LIST(struct store) store_list;

// For each row in order, for each column: evaluate every store's operands, then store them.
//
// Columns are the vector axis. They are independent, except that combining stores may meet at an
// element, and then do so in an order that is fixed but not specified. Nothing outside the spans
// is accessed. A load of an element that the map stores to is at that store's own index.
struct map {
    struct span rows, columns;
    store_list stores;
    int unroll; // a hint: vectors for each step of the column loop; 0 leaves it to the emitter
    // A hint: what a later map will reach in the arguments is this many rows and columns further
    // on.
    int prefetch_rows, prefetch_columns;
    // A hint, in place of those: the columns run on for many pages, to be fetched several at once.
    bool prefetches_pages;
};

// Element [r, c] is at index + r * row_stride + c * column_stride.
struct matrix {
    const struct buffer *buffer;
    const struct expr *index;
    const struct dim *row_stride, *column_stride;
};

// A block of a tensor that is about to be used. Its columns have unit stride.
struct upcoming {
    struct matrix matrix;
    int element_bytes; // 0 if there is none
};

enum {
    MAX_UPCOMING = 4
};

// A right operand in panels as wide as a register tile, `panel_stride` elements apart. The columns
// have unit stride. Groups begin at the matrix's first element, and their rows follow one another.
struct panels {
    struct matrix matrix;
    const struct dim *panel_stride;
    struct format format;
    const struct buffer *table; // of f32, if the format has one
};

// Panels that will soon be read from memory. They are fetched while a product runs, at an even
// pace: `row_bytes` of each for every step of the product's depth.
struct prefetch {
    const struct buffer *buffer; // NULL for none
    const struct expr *index;    // in 32-bit words, as is the stride
    const struct dim *panel_stride;
    int row_bytes;
};

// C = A B, or C += A B where `accumulate` is true, in register tiles. The depth counts B's rows,
// and may be 0 if they are plain.
//
// A has any strides, and elements as the instruction takes them. A matrix instruction gives way to
// its dot product unless A's columns have unit stride. The columns of C have unit stride.
// B and C are accessed in whole vectors, and in whole panels unless B is plain, so both have room
// for `columns` rounded up to that.
struct mma {
    struct register_tile tile;
    struct matrix a;
    struct panels b;
    struct matrix c;
    const struct expr *rows, *columns, *depth;
    const struct expr *accumulate;
    // A hint: the whole extents that those are blocks of. Every block but the last is a whole
    // number of register tiles, so constant extents tell which edge tiles can occur.
    const struct dim *all_rows, *all_columns, *all_depth;
    // A hint: B's rows are long and come from memory, so the columns further on are fetched early.
    bool prefetches_b;
    // A hint: blocks of C's shape, to fetch a register tile at a time while the sums are formed.
    // Those that there are come first.
    struct upcoming upcoming[MAX_UPCOMING];
    struct prefetch ahead; // a hint
    // Masks keep every access within `columns`, so B and C need no room beyond them. Only for sums
    // of 32 bits, and a plain B.
    bool is_ragged;
};

// Decodes `depth` rows of the panels that hold `columns` into plain panels.
struct unpack {
    struct register_tile tile;
    struct panels from, to;
    const struct expr *columns, *depth;
};

// to[c, r] = from[r, c] for r < rows and c < columns, on elements of 4 or 8 bytes. Both matrices
// have columns of unit stride. Nothing else is accessed.
struct transpose {
    struct matrix from, to;
    const struct expr *rows, *columns;
    int element_bytes;
    const struct store *completes; // if a map left the values of that store in `from`
};

// Replaces each element by the combination of those up to it in its row, in an order that is fixed
// but not specified. The type has 32 or 64 bits. The columns have unit stride, and are accessed in
// whole vectors.
struct scan {
    struct matrix tile;
    const struct expr *rows, *columns;
    enum op combine;
    enum dtype dtype;
};

typedef LIST(struct statement *) statement_list;

enum statement_kind {
    STATEMENT_LOOP,
    STATEMENT_IF,
    STATEMENT_MAP,
    STATEMENT_MMA,
    STATEMENT_UNPACK,
    STATEMENT_TRANSPOSE,
    STATEMENT_SCAN,
};

// A statement's expressions are evaluated each time it is reached, so a load sees earlier stores.
struct statement {
    enum statement_kind kind;
    statement_list body, otherwise;
    union {
        struct span loop;
        const struct expr *condition;
        struct map map;
        struct mma mma;
        struct unpack unpack;
        struct transpose transpose;
        struct scan scan;
    };
};

struct phase {
    const struct dim *task_count;
    const struct expr *task; // a variable
    statement_list body;
    // How often all the tasks are run, with a barrier after each round; NULL for once.
    const struct dim *rounds;
    const struct expr *round; // a variable, or NULL
};

typedef LIST(const struct buffer *) buffer_list;

struct tile_kernel {
    struct expr_pool pool;
    const struct expr *thread; // a variable: which of the run's threads this is
    LIST(struct phase *) phases;
    int argument_count;
    buffer_list scratch;
    const struct dim *shared_bytes, *local_bytes;
    bool flushes_denormals; // the runner sets that mode around the kernel's tasks
    bool approximates_exp;  // by a few ulps, which only a kernel that flushes may
    bool uses_amx;          // see target_request_amx()

    // The dims in the phases' bodies that are not constant, but for the extents of variables and
    // the hints of an mma. The runner passes their values.
    LIST(const struct dim *) scalars;
    struct table scalar_slots;
};

// The generated function. `shared` and `local` are aligned to 64 bytes; arguments, only to their
// elements. `thread` is below the run's thread count, and no two running tasks have the same.
typedef void (*kernel_entry)(void *const *arguments, const int64_t *scalars, void *shared,
                             void *local, int64_t phase, int64_t round, int64_t task,
                             int64_t thread);

// The index, value and guard of each store that has them.
expr_list store_roots(struct context *context, store_list stores);
// Everything that the stores evaluate, operands first.
expr_list store_exprs(struct context *context, store_list stores);

// The expressions that a statement itself holds, apart from those of its bodies.
expr_list statement_exprs(struct context *context, const struct statement *statement);

// The buffers that it reads a tile at a time, with no load among those expressions.
buffer_list tile_operands(struct context *context, const struct statement *statement);

// The buffers that it writes.
buffer_list statement_results(struct context *context, const struct statement *statement);

// Every statement of the kernel, each before its bodies.
statement_list tile_statements(struct context *context, const struct tile_kernel *kernel);

// Fills in `scalars` once the phases are built.
void tile_collect_scalars(struct tile_kernel *kernel);
int tile_scalar_slot(const struct tile_kernel *kernel, const struct dim *dim);

// The kernel's phases as text. It names no tensor and no symbol, and kernels with the same text
// compile to the same code, so it is also the key of the object cache.
const char *tile_text(struct context *context, const struct tile_kernel *kernel);
