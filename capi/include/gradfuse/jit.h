// gradfuse: a JIT tensor compiler for CPUs.
//
// Build or load a jit_graph, turn it into a jit_program with jit_compile_graph(), and run that on
// jit_tensors. These conventions hold throughout:
//  - A call that can fail returns a jit_status, leaves a message for jit_last_error(), and changes
//    none of its arguments. The library never prints, exits or aborts.
//  - A struct that starts with `size` may gain fields at its end. Set `size` and zero the rest,
//    also where the library fills it in. Zero is each option's default, and NULL options are all
//    the defaults.
//        jit_run_options options = {.size = sizeof options};        // C
//        jit_run_options options{}; options.size = sizeof options;  // C++
//    In an array of such structs, only the first one's `size` need be set.
//  - An enum may gain values at its end.
//  - A call copies what it keeps, unless it says otherwise.
//  - A `char **` result is the caller's, to pass to jit_text_release(). Any other pointer that the
//    library gives lives as long as the handle that it came from. Text is UTF-8.
//  - A release function accepts NULL. Handles may be released in any order.
//  - Threads may share a handle that they pass as const, and a jit_cache.
//  - A callback must return: no exception or longjmp() may leave it.
#ifndef GRADFUSE_JIT_H
#define GRADFUSE_JIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Grows by one with each release that adds to this header. Nothing is ever taken away.
#define JIT_API_VERSION 2

#define JIT_API __attribute__((visibility("default")))

typedef struct jit_rules jit_rules;             // definitions, gradients, rewrites and passes
typedef struct jit_graph jit_graph;             // tensor ops in SSA form, with inputs and outputs
typedef struct jit_value jit_value;             // a node of a graph, which owns it
typedef struct jit_cache jit_cache;             // compiled code, in memory and on disk
typedef struct jit_program jit_program;         // a compiled graph
typedef struct jit_evaluator jit_evaluator;     // a graph's values on given inputs
typedef struct jit_safetensors jit_safetensors; // a file of named tensors

// ---- Errors and text ----------------------------------------------------------------------------

typedef enum jit_status {
    JIT_OK,
    JIT_ERROR_INVALID,     // a bad argument, graph, rule or tensor
    JIT_ERROR_UNSUPPORTED, // well formed, but beyond what gradfuse does
    JIT_ERROR_MEMORY,      // an allocation failed
    JIT_ERROR_LIMIT,       // beyond a documented limit
    JIT_ERROR_IO,          // a file cannot be read or written
    JIT_ERROR_MISMATCH,    // a check found a wrong result
    JIT_ERROR_INTERNAL,    // a fault in gradfuse
} jit_status;

// The library's, such as "0.1.0".
JIT_API const char *jit_version(void);
// The place and cause of this thread's last failure. It lasts until the next one.
JIT_API const char *jit_last_error(void);
// How a pass or a plugin tells why it failed: `return jit_set_error(JIT_ERROR_INVALID, "...");`.
JIT_API jit_status jit_set_error(jit_status status, const char *message);
JIT_API void jit_text_release(char *text);

// ---- This machine -------------------------------------------------------------------------------

typedef struct jit_host_info {
    size_t size;
    const char *llvm_version; // such as "19.1.7"
    const char *target;       // that a compile takes by default, such as "avx2"
    int64_t threads;          // that a run on the calling thread takes by default
} jit_host_info;

// The text lasts as long as the library.
JIT_API jit_status jit_host_query(jit_host_info *info);
// Measures the most f32 operations a second that generated code does here, on at most `threads`, or
// on all for 0. That takes a fraction of a second, and puts two programs in `cache`.
JIT_API jit_status jit_host_peak(int threads, jit_cache *cache, double *flops);

// ---- Tensors ------------------------------------------------------------------------------------

typedef enum jit_dtype {
    JIT_F64,
    JIT_F32,
    JIT_BF16,
    JIT_F16,
    JIT_F8_E4M3,
    JIT_F8_E5M2,
    JIT_S64,
    JIT_U64,
    JIT_S32,
    JIT_U32,
    JIT_S8,
    JIT_U8,
    JIT_S4, // two to a byte, with the even element in the low half
    JIT_U4,
    JIT_BOOL, // one byte
} jit_dtype;

// The name is that of graph text, such as "f32". NULL and 0 for a value that is no type.
JIT_API const char *jit_dtype_name(jit_dtype dtype);
JIT_API int jit_dtype_bits(jit_dtype dtype);

#define JIT_MAX_RANK 16

// A view of the caller's memory. This struct never grows.
typedef struct jit_tensor {
    void *data; // element [0, 0, ...], aligned to its size; may be NULL if there is none
    jit_dtype dtype;
    int rank;
    const int64_t *shape;
    const int64_t *strides; // in elements, and of any sign; NULL for dense row-major
} jit_tensor;

// Copies between tensors of one shape, which may overlap, converting as the `cast` op does.
JIT_API jit_status jit_tensor_copy(const jit_tensor *from, const jit_tensor *to);

// Maps a .safetensors file and checks its header. The file must not be changed while it is open.
JIT_API jit_status jit_safetensors_open(const char *path, jit_safetensors **file);
JIT_API void jit_safetensors_release(jit_safetensors *file);
// NULL past the last tensor.
JIT_API const char *jit_safetensors_name(const jit_safetensors *file, int index);
// A view of the mapping. It may be written to, which leaves the file as it is.
JIT_API jit_status jit_safetensors_tensor(const jit_safetensors *file, const char *name,
                                          jit_tensor *tensor);

// ---- Rules --------------------------------------------------------------------------------------

// A set that starts as the built-in one. A graph keeps the set as it was when the graph was made.
// Wherever a `const jit_rules *` is taken, NULL is the built-in set.
JIT_API jit_status jit_rules_create(jit_rules **rules);
JIT_API void jit_rules_release(jit_rules *rules);
// Adds the `size` bytes of a .rules file. `name` stands for the file in messages, and may be NULL.
JIT_API jit_status jit_rules_parse(jit_rules *rules, const char *text, size_t size,
                                   const char *name);
JIT_API jit_status jit_rules_load(jit_rules *rules, const char *path);

typedef struct jit_pass {
    size_t size;
    const char *name;
    const char *version; // part of the cache key: change it when the pass's behaviour changes
    const char *after;   // the phase that it follows, such as "simplify"; NULL for the first
    // Rewrites `graph`, which is lent for the call, with jit_graph_apply() and jit_graph_replace().
    // May run on any thread, and on several at once.
    jit_status (*run)(jit_graph *graph, void *data);
    void *data; // must outlive the rules, and every graph and program that comes from them
} jit_pass;

JIT_API jit_status jit_rules_add_pass(jit_rules *rules, const jit_pass *pass);
// Loads a shared library, which is never unloaded, and calls its jit_plugin_register().
JIT_API jit_status jit_rules_load_plugin(jit_rules *rules, const char *path);
// A plugin defines this, to add its rules and passes. The library does not.
JIT_API jit_status jit_plugin_register(jit_rules *rules);

typedef struct jit_rules_check_options {
    size_t size;
    const char *only; // names of rules and gradients, with commas between; NULL for all
    bool added_only;  // skips the built-in ones
    int trials;       // random graphs for each; 0 for 150
    uint64_t seed;    // chooses them
} jit_rules_check_options;

// Looks for counterexamples. `report` may be NULL, and is given with JIT_ERROR_MISMATCH too.
JIT_API jit_status jit_rules_check(const jit_rules *rules, const jit_rules_check_options *options,
                                   char **report);

// ---- Building graphs ----------------------------------------------------------------------------

JIT_API jit_status jit_graph_create(const jit_rules *rules, jit_graph **graph);
// Reads graph text or oneDNN Graph JSON, told apart by content. `name` is as for jit_rules_parse().
JIT_API jit_status jit_graph_parse(const jit_rules *rules, const char *text, size_t size,
                                   const char *name, jit_graph **graph);
JIT_API jit_status jit_graph_load(const jit_rules *rules, const char *path, jit_graph **graph);
JIT_API void jit_graph_release(jit_graph *graph);

// `type` is as in graph text: "f32[B, 64]", or "bf16[S, 64] strides [1, S] constant". A run takes
// inputs and outputs in the order in which they were added.
JIT_API jit_status jit_graph_input(jit_graph *graph, const char *name, const char *type,
                                   jit_value **value);
// `expression` is as in graph text, with $0, $1, ... for `operands`: "gelu(matmul($0, $1) + $2)".
// It may use the graph's inputs and symbols by name.
JIT_API jit_status jit_graph_apply(jit_graph *graph, const char *expression,
                                   jit_value *const *operands, int operand_count,
                                   jit_value **value);
// The same for an expression that gives a list, such as "gradients($0, [$1, $2])". It must have
// `value_count` items.
JIT_API jit_status jit_graph_apply_list(jit_graph *graph, const char *expression,
                                        jit_value *const *operands, int operand_count,
                                        jit_value **values, int value_count);
// Copies the tensor's values into the graph.
JIT_API jit_status jit_graph_constant(jit_graph *graph, const jit_tensor *tensor,
                                      jit_value **value);
// `strides` is such as "[1, S]", or NULL for dense row-major.
JIT_API jit_status jit_graph_output(jit_graph *graph, const char *name, jit_value *value,
                                    const char *strides);
// Adds an output that updates `input`, and has its type and strides. A run that is given one tensor
// for both works in place, whatever the graph, at the cost of what is written.
JIT_API jit_status jit_graph_update(jit_graph *graph, const char *name, jit_value *value,
                                    jit_value *input);

// A multi-head attention layer. Only `query`, `key`, `value` and `heads` are always needed.
typedef struct jit_attention_layer {
    size_t size;
    jit_value *query, *key, *value; // [B, L, E], [B, S, Ek] and [B, S, Ev]
    jit_value *weights;             // those of Wq, Wk, Wv, Wo, bq, bk, bv and bo, in one vector
    int64_t heads;
    int64_t query_width, key_width, value_width, output_width; // over all heads; 0 projects nothing
    bool query_bias, key_bias, value_bias, output_bias;
    double scale;               // of the scores; 0 for 1 / sqrt(depth), and -0.0 for zero itself
    bool residual;              // adds `query` to the output
    bool average_probabilities; // over the heads, giving [B, L, S] for [B, heads, L, S]

    bool training;                            // without it, nothing is dropped
    double attention_dropout, output_dropout; // the shares that are dropped
    jit_value *seed;                          // an s64 scalar, for dropout

    // Masks combine. Where a bool mask is true, the key is hidden.
    bool causal;                            // query i sees j <= i
    jit_value *mask;                        // additive or bool: [L, S] or [B * heads, L, S]
    jit_value *key_padding_mask;            // additive or bool: [B, S]
    jit_value *window_begin, *window_end;   // integers [L]: query i sees begin[i] <= j < end[i]
    jit_value *query_lengths, *key_lengths; // integers [B]

    // Rows that are appended to the keys and values after projection, and that no mask hides.
    bool add_zero_row;              // comes last
    jit_value *key_row, *value_row; // PyTorch's bias_k and bias_v
} jit_attention_layer;

// Adds the layer to `graph`. `probabilities` may be NULL.
JIT_API jit_status jit_graph_attention_layer(jit_graph *graph, const jit_attention_layer *layer,
                                             jit_value **output, jit_value **probabilities);
// The length that `layer->weights` must have; that field is not read.
JIT_API jit_status jit_attention_layer_weight_count(const jit_attention_layer *layer,
                                                    int64_t *count);

// ---- Reading and transforming graphs ------------------------------------------------------------

// The values that outputs depend on, operands first. The list lasts until the next such call.
JIT_API jit_status jit_graph_values(jit_graph *graph, jit_value *const **values, int *count);
// Makes every user of `value` use `replacement`, which has the same type.
JIT_API jit_status jit_graph_replace(jit_graph *graph, jit_value *value, jit_value *replacement);

// The name of the primitive or definition. A user's definition may share a built-in name.
JIT_API const char *jit_value_op(const jit_value *value);
// Whether the value applies what `op` calls in jit_graph_apply(). "builtin.exp" is always the
// built-in op, and "exp" is the user's if there is one.
JIT_API bool jit_value_is_op(const jit_graph *graph, const jit_value *value, const char *op);
// NULL past the last operand.
JIT_API jit_value *jit_value_operand(const jit_value *value, int index);
JIT_API jit_dtype jit_value_dtype(const jit_value *value);
JIT_API int jit_value_rank(const jit_value *value);
// -1 where the extent is symbolic, or there is no such axis.
JIT_API int64_t jit_value_extent(const jit_value *value, int axis);
// An attribute as graph text spells it. Every value has "shape" and "dtype".
JIT_API jit_status jit_value_attribute(const jit_graph *graph, const jit_value *value,
                                       const char *name, char **text);

typedef struct jit_gradient_options {
    size_t size;
    const char *const *inputs;  // names to differentiate by; NULL for every float input
    const char *const *outputs; // names that receive a gradient; NULL for every float output
    int input_count, output_count;
} jit_gradient_options;

// Reverse-mode differentiation, into new graphs. The gradient of X, given or computed, is "d_X".
//
// With NULL `backward`, `forward` is the joint graph: the inputs and then the outputs' gradients
// give the outputs and then the inputs' gradients. Otherwise `forward` gives the outputs and then
// what is saved, and each input of `backward` is named after an input or output of `forward`, or is
// an output's gradient.
JIT_API jit_status jit_graph_differentiate(const jit_graph *graph,
                                           const jit_gradient_options *options, jit_graph **forward,
                                           jit_graph **backward);

// What a framework knows of a value of its joint graph, and what jit_graph_partition() chose.
typedef enum jit_trait {
    JIT_TRAIT_RESULT = 1,         // the forward pass gives it
    JIT_TRAIT_GRADIENT = 2,       // the backward pass must give it, or must run it for its effect
    JIT_TRAIT_BACKWARD = 4,       // it belongs to the backward pass
    JIT_TRAIT_INCOMING = 8,       // the same, and it cannot be moved to the forward pass
    JIT_TRAIT_VIEW = 16,          // it has no memory of its own
    JIT_TRAIT_OPAQUE = 32,        // the framework computes it, and an input stands for it
    JIT_TRAIT_DECIDES = 64,       // it is discontinuous in its operands
    JIT_TRAIT_CHECKPOINTED = 128, // it is to be computed again, whatever that costs
    JIT_TRAIT_BOUNDARY = 256,     // it passes from one checkpoint to the next
    JIT_TRAIT_EDITABLE = 512,     // an input that must be copied to be saved
    JIT_TRAIT_SAVED = 1024,       // chosen: the forward pass saves it
    JIT_TRAIT_COMPUTED = 2048,    // chosen: the backward pass computes it
} jit_trait;

// For a framework that differentiates by itself: chooses what to save, as for a pair.
//
// `joint` has an output for each of the framework's `count` values, operands first, and marks its
// weights `constant`. `operands` has, for each value in turn, the numbers of its operands and then
// -1. `symbols` has a typical value for each symbol, or is NULL. `traits` is read, and then gains
// the choices. `changes` has a line for each value to compute otherwise; see docs/autodiff.md.
JIT_API jit_status jit_graph_partition(const jit_graph *joint, unsigned *traits, int count,
                                       const int *operands, int operand_count,
                                       const int64_t *symbols, char **changes);

typedef struct jit_optimize_options {
    size_t size;
    const char *passes;  // names to run in order, with commas between; NULL for all
    const char *disable; // names of passes and rules to leave out, with commas between
    bool print_each;     // adds the graph after each pass to the log
    const char *explain; // "RULE" or "RULE@VALUE": adds to the log why it did not fire
} jit_optimize_options;

// Runs the rewrite passes alone, into a new graph. Compiling does not need it. `log` may be NULL.
JIT_API jit_status jit_graph_optimize(const jit_graph *graph, const jit_optimize_options *options,
                                      jit_graph **optimized, char **log);

// ---- Caches -------------------------------------------------------------------------------------

typedef struct jit_cache_options {
    size_t size;
    int max_programs;        // in memory; 0 for 256
    bool disk;               // also keeps programs on disk. The fields below need it
    const char *directory;   // NULL for GRADFUSE_CACHE_DIR, or else the XDG cache folder
    uint64_t max_disk_bytes; // 0 for 1 GiB
} jit_cache_options;

// Wherever a cache is used, NULL is the process's own, which is in memory only.
JIT_API jit_status jit_cache_create(const jit_cache_options *options, jit_cache **cache);
JIT_API void jit_cache_release(jit_cache *cache);

typedef struct jit_cache_info {
    size_t size;
    uint64_t memory_hits, disk_hits, misses;   // of programs, since the cache was created
    uint64_t kernels_compiled, kernels_reused; // by the misses
    uint64_t programs;                         // in memory now
    uint64_t disk_entries, disk_bytes;         // on disk now, from any process
    const char *directory;                     // NULL with no disk cache
} jit_cache_info;

JIT_API jit_status jit_cache_query(jit_cache *cache, jit_cache_info *info);
// One line for each entry on disk, for people to read.
JIT_API jit_status jit_cache_list(jit_cache *cache, char **text);
// Empties it, in memory and on disk. Programs that are held go on working.
JIT_API jit_status jit_cache_clear(jit_cache *cache);

// ---- Compiling ----------------------------------------------------------------------------------

typedef enum jit_engine {
    JIT_ENGINE_JIT,       // generated code
    JIT_ENGINE_EVAL,      // no code generation; matmuls through oneDNN
    JIT_ENGINE_REFERENCE, // the plain interpreter, with no rewrites
} jit_engine;

typedef enum jit_log_level {
    JIT_LOG_WARNING, // such as a damaged cache entry, or a rule that never fired
    JIT_LOG_INFO,    // why a cache lookup missed
    JIT_LOG_DEBUG,   // the time of each phase
} jit_log_level;

typedef struct jit_compile_options {
    size_t size;
    jit_engine engine;
    jit_cache *cache;
    const char *target;  // such as "avx2"; NULL for GRADFUSE_TARGET, or else this machine
    const char *disable; // names of passes and rules to leave out, with commas between
    bool background;     // returns at once; runs use the evaluator until the code is ready
    // Inputs marked constant are packed by the first run that sees them, which also does all work
    // on them alone. When one gets other values at the same address, as it may after free() and
    // malloc(), call jit_program_repack().
    bool pack_constants;
    bool perf_map;           // names the kernels in /tmp/perf-PID.map
    jit_log_level log_level; // the last that `log` receives
    // May be called on any thread until the program is released, since a run may compile.
    void (*log)(jit_log_level level, const char *message, void *data);
    void *log_data;
    const char *plan; // fields to force on the kernels' plans, as JIT_STAGE_PLAN prints them
    // With `pack_constants`, promises jit_program_repack() for any new values at an old address.
    // Runs then never read what was packed, and if a file is mapped there, its pages are let go of.
    bool fixed_constants;
    // With either of these, JIT_STAGE_PLAN also tells what each product would cost in such a run.
    int dump_threads;      // 0 for the default
    const char *dump_dims; // every symbol's size, such as "B=8,S=128"
} jit_compile_options;

// One program serves all values of the graph's symbols. Later changes to the graph do not reach it.
JIT_API jit_status jit_compile_graph(const jit_graph *graph, const jit_compile_options *options,
                                     jit_program **program);
// Waits for a compile in the background. No run may be under way.
JIT_API void jit_program_release(jit_program *program);
// For a compile in the background: whether it has ended, and waiting for how it ended.
JIT_API bool jit_program_ready(const jit_program *program);
JIT_API jit_status jit_program_wait(const jit_program *program);

typedef enum jit_stage {
    JIT_STAGE_GRAPH,     // graph text, which reads back as the same graph
    JIT_STAGE_OPTIMIZED, // graph text after the passes
    JIT_STAGE_PLAN,      // the kernels, and what each holds
    JIT_STAGE_DOT,       // the plan for Graphviz
    JIT_STAGE_TILE,      // each kernel's loops
    JIT_STAGE_LLVM,
    JIT_STAGE_ASSEMBLY,
} jit_stage;

// Shows a stage of compiling. The target need not be this machine's. Only graph text is a stable
// format.
JIT_API jit_status jit_graph_dump(const jit_graph *graph, jit_stage stage,
                                  const jit_compile_options *options, char **text);

// ---- What a program is and takes ----------------------------------------------------------------

typedef enum jit_origin {
    JIT_ORIGIN_MISS,   // no cache had it
    JIT_ORIGIN_MEMORY, // the cache in memory
    JIT_ORIGIN_DISK,
} jit_origin;

typedef struct jit_program_info {
    size_t size;
    int input_count, output_count, symbol_count;
    // Every `symbols` array below has a value, or JIT_UNBOUND, for each of these.
    const char *const *symbol_names;

    // The rest is zero until the program is ready.
    int kernel_count; // that one run executes; 0 with no generated code
    int rewrite_count;
    const char *const *rewrite_names; // the rules and passes that fired
    const int *rewrite_firings;       // how often each did
    jit_origin origin;
    double compile_ms; // all of it; the phases follow
    double lookup_ms, rewrite_ms, schedule_ms, emit_ms, load_ms;
} jit_program_info;

JIT_API jit_status jit_program_query(const jit_program *program, jit_program_info *info);

// What kind of values suit an input, for tools that make some up.
typedef enum jit_role {
    JIT_ROLE_DATA,
    JIT_ROLE_POSITIVE,    // a scale, divisor or variance
    JIT_ROLE_PROBABILITY, // a dropout rate
    JIT_ROLE_FILL,        // what closed scores are set to
    JIT_ROLE_STATISTIC,   // a softmax's log-sum-exp
    JIT_ROLE_INDEX,       // a small count, length or index
    JIT_ROLE_STEP,        // the scale of quantised values
} jit_role;

#define JIT_UNBOUND INT64_MIN

// An input or an output.
typedef struct jit_port {
    size_t size;
    const char *name;
    jit_dtype dtype;
    int rank;
    jit_role role;
    bool constant;                 // is marked so, for `pack_constants`
    int64_t shape[JIT_MAX_RANK];   // JIT_UNBOUND where it depends on an unbound symbol
    int64_t strides[JIT_MAX_RANK]; // as declared if all are known; else those of a dense `shape`
    int64_t index_limit;           // the extent of a table that it is seen to index, or JIT_UNBOUND
    int64_t updates;               // the index of the input that an output updates, or -1
} jit_port;

// `symbols` may be NULL if none is bound.
JIT_API jit_status jit_program_input(const jit_program *program, int index, const int64_t *symbols,
                                     jit_port *port);
JIT_API jit_status jit_program_output(const jit_program *program, int index, const int64_t *symbols,
                                      jit_port *port);
// The index of the port of that name.
JIT_API jit_status jit_program_find_input(const jit_program *program, const char *name, int *index);
JIT_API jit_status jit_program_find_output(const jit_program *program, const char *name,
                                           int *index);
// Binds the unbound symbols that `inputs` fix, and checks the rest. No data is read, and an input
// of rank -1 is skipped. A run does this by itself; it serves to learn the outputs' shapes first.
JIT_API jit_status jit_program_bind(const jit_program *program, const jit_tensor *inputs,
                                    int input_count, int64_t *symbols);

// ---- Running ------------------------------------------------------------------------------------

typedef struct jit_kernel_profile {
    size_t size;
    const char *name;
    double milliseconds;
    double flops, bytes; // operations done and bytes moved, as the plan counts them
    const char *value;   // the name of the graph's value that it is working toward, or ""
} jit_kernel_profile;

typedef struct jit_run_options {
    size_t size;
    int threads;            // at most; 0 for what OpenMP, affinity and the container's quota allow
    const int64_t *symbols; // needed only for those that no tensor fixes
    void *workspace;        // of any alignment; NULL for memory that the program keeps
    size_t workspace_bytes;
    // In place of OpenMP: calls work(i, state) once for each i < count, in any order and on any
    // threads, and returns when all have.
    void (*parallel_for)(int count, void (*work)(int index, void *state), void *state, void *data);
    void *parallel_data;
    int profile_count;           // the room in `profile`, which is the kernel count or more
    jit_kernel_profile *profile; // NULL, or receives each kernel's. Waits for a background compile
    // With a profile: NULL, or hears of each kernel as it starts, and of NULL after the last.
    void (*on_kernel)(const char *name, const char *value, void *data);
    void *kernel_data;
} jit_run_options;

// The memory that a run with these options needs beside its inputs and outputs.
JIT_API jit_status jit_program_workspace(const jit_program *program, const jit_run_options *options,
                                         size_t *bytes);

// Returns when the outputs are written. Several threads may run one program at once.
//
// Tensors may have strides other than the declared ones, which costs one more compile for each new
// kind of layout, as does a large product whose symbolic rows turn out to be at most 4. An output
// may overlap an input only by being the same tensor, and only if it is declared to update that
// input or that is safe anyway, as in `total + matmul(x, y)`; anything else is refused.
JIT_API jit_status jit_program_run(const jit_program *program, const jit_tensor *inputs,
                                   int input_count, const jit_tensor *outputs, int output_count,
                                   const jit_run_options *options);

// Tells a program with `pack_constants` that its constant inputs have new values, so that the runs
// that start later pack them again.
JIT_API jit_status jit_program_repack(const jit_program *program);

// ---- Checking and evaluating, with no program ---------------------------------------------------
//
// Of their options, these read `symbols` and `threads`. With a `parallel_for` they use the calling
// thread alone.

// Of an output's elements, the one that uses most of what rounding allows it.
typedef struct jit_difference {
    size_t size;
    double error;     // relative to the reference's largest finite value
    double tolerance; // on the same scale; an error above it is a mismatch
    int64_t element;  // in row-major order
    double expected, actual;
} jit_difference;

// Holds `outputs` against the reference interpreter's for `inputs`. `differences` is NULL, or
// receives one entry for each output, with JIT_ERROR_MISMATCH too.
JIT_API jit_status jit_graph_check(const jit_graph *graph, const jit_tensor *inputs,
                                   int input_count, const jit_tensor *outputs, int output_count,
                                   const jit_run_options *options, jit_difference *differences);

// An evaluator computes only what the values that it is asked for need, and remembers the results.
// `graph` and the inputs' data are not copied, and must last as long as it is used.
JIT_API jit_status jit_evaluator_create(const jit_graph *graph, const jit_tensor *inputs,
                                        int input_count, const jit_run_options *options,
                                        jit_evaluator **evaluator);
JIT_API void jit_evaluator_release(jit_evaluator *evaluator);
// `result` is dense and only for reading. It may be an input's own memory.
JIT_API jit_status jit_evaluator_value(jit_evaluator *evaluator, const jit_value *value,
                                       jit_tensor *result);

#ifdef __cplusplus
}
#endif

#endif
