// Random attention graphs, written as text in the spellings that frameworks use.
#include "tests/support/random_graph.h"

#include <gradfuse/jit.h>

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_SCORES = 150000
};

enum spelling {
    SPELLING_GROUPED, // rank 5, with keys and values shared by the matmul's broadcast
    SPELLING_PLAIN,   // rank 4, with keys and values repeated
    SPELLING_BMM,     // the same, viewed as rank 3 around each matmul
    SPELLING_EINSUM,  // stored as [batch, length, heads, depth]
    SPELLING_COUNT,
};

struct attention {
    struct trial *trial;
    struct choices *choices;
    struct text text;
    enum spelling spelling;
    const char *type;
    // Extents as text. `heads` is one axis, or two in the grouped spelling.
    const char *batch, *key_heads, *group, *heads, *queries, *keys, *depth, *value_depth;
    bool may_close_rows;
    bool is_small, compares_scores; // a forward pass saves scores that are both
    bool bias_is_level;             // along the keys, so that its gradient is a plain row sum
    bool spans_scores;              // each product sums over two or more elements
    int step;                       // the scores so far are x<step>
    int bias_step;                  // the scores just after the bias was added, or 0
    const char *bias_gradient;      // from `g`, the gradient of those scores
    LIST(const char *) derivatives; // of each step, applied to `g`
};

PRINTF_LIKE(2, 3) static void line(struct attention *attention, const char *format, ...) {
    char buffer[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(buffer, sizeof buffer, format, arguments);
    va_end(arguments);
    append(attention->trial->context, &attention->text, "%s\n", buffer);
}

#define TEXT(attention, ...) formatted((attention)->trial->context, __VA_ARGS__)

static const char *extent(struct attention *attention, const char *name, int size, bool symbolic) {
    if (!symbolic)
        return TEXT(attention, "%d", size);
    PUSH(attention->trial->context, attention->trial->bindings, (struct symbol_value){name, size});
    return name;
}

// Small blocks bring chunks, ranges, rounds and segments within reach of small sizes.
static void choose_plan(struct attention *attention, bool has_few_rows) {
    static const char *const plans[] = {
        NULL, "chain: block=12x16x32", "chain: tile=2x1 block=4x1x1",
        "chain: tile=3x1 block=18x24x96", "chain: split=columns block=12x8x16"};
    attention->trial->plan = has_few_rows && one_in(attention->choices, 2)
                                 ? "chain: split=columns tile=4x1 block=48x1x32"
                                 : CHOOSE_FROM(attention->choices, plans);
}

static void choose_shape(struct attention *attention) {
    static const int lengths[] = {2,  3,  5,  1,  8,   13,  16,  17, 31,
                                  48, 64, 67, 97, 130, 199, 300, 530};
    static const int depths[] = {2, 4, 1, 3, 8, 16, 17, 24, 32, 40, 64, 80, 3, 8, 410};
    static const char *const types[] = {"f32", "f32", "f32", "bf16", "bf16", "f16"};
    struct choices *choices = attention->choices;
    attention->spelling = (enum spelling)choose(choices, SPELLING_COUNT);
    attention->type = CHOOSE_FROM(choices, types);
    int batch = 1 + choose(choices, 3), key_heads = 1 + choose(choices, 3);
    int group = one_in(choices, 2) ? 2 + choose(choices, 2) : 1;
    int queries = CHOOSE_FROM(choices, lengths), keys = CHOOSE_FROM(choices, lengths);
    int depth = CHOOSE_FROM(choices, depths);
    int value_depth = one_in(choices, 3) ? CHOOSE_FROM(choices, depths) : depth;
    if (batch * key_heads * group * queries * keys > MAX_SCORES)
        batch = key_heads = 1;
    bool symbolic = one_in(choices, 4);
    choose_plan(attention, !symbolic && queries * group <= 16);
    attention->batch = extent(attention, "B", batch, one_in(choices, 2) && symbolic);
    attention->queries = extent(attention, "L", queries, one_in(choices, 2) && symbolic);
    attention->keys = extent(attention, "S", keys, symbolic);
    attention->key_heads = TEXT(attention, "%d", key_heads);
    attention->group = TEXT(attention, "%d", group);
    attention->heads = attention->spelling == SPELLING_GROUPED
                           ? TEXT(attention, "%d, %d", key_heads, group)
                           : TEXT(attention, "%d", key_heads * group);
    attention->depth = TEXT(attention, "%d", depth);
    attention->value_depth = TEXT(attention, "%d", value_depth);
    attention->is_small =
        queries <= 4 || keys <= 4 || batch * key_heads * group * queries * keys <= 4096;
    attention->spans_scores =
        keys > 1 && depth > 1 && value_depth > 1 && depth < 256 && value_depth < 256;
}

// Declares a tensor with the queries' heads, or with the keys'.
static void declare(struct attention *attention, const char *name, bool of_keys,
                    const char *depth) {
    const char *length = of_keys ? attention->keys : attention->queries;
    const char *heads = of_keys ? attention->key_heads : attention->heads, *strides = "";
    bool permuted = one_in(attention->choices, 3);
    if (attention->spelling == SPELLING_EINSUM) {
        line(attention, "input %s: %s[%s, %s, %s, %s]", name, attention->type, attention->batch,
             length, heads, depth);
        return;
    }
    if (attention->spelling == SPELLING_GROUPED && of_keys)
        heads = TEXT(attention, "%s, 1", heads);
    else if (attention->spelling != SPELLING_GROUPED && permuted)
        strides = TEXT(attention, " strides [3*%s*%s*%s, %s, 3*%s*%s, 1]", length, heads, depth,
                       depth, heads, depth);
    line(attention, "input %s: %s[%s, %s, %s, %s]%s", name, attention->type, attention->batch,
         heads, length, depth, strides);
}

// Defines the spelling's three products, and how keys go to and come from the queries' heads.
static void define_products(struct attention *attention) {
    const char *group = attention->group;
    if (attention->spelling == SPELLING_EINSUM) {
        line(attention, "def over_depth(a, b) = contract(\"blhd,bshd->bhls\", a, b)");
        line(attention, "def over_keys(p, b) = contract(\"bhls,bshd->blhd\", p, b)");
        line(attention, "def over_queries(p, a) = contract(\"bhls,blhd->bshd\", p, a)");
        line(attention,
             "def row_dot(a, b) = unsqueeze(permute(sum(f32(a) * f32(b), -1), [0, 2, 1]), 3)");
        line(attention, "def share(x) = repeat(x, 2, %s)", group);
        line(attention, "def unshare(x) = sum(reshape(x, shape(x)[:2] + [%s, %s, shape(x)[3]]), 3)",
             attention->key_heads, group);
        return;
    }
    if (attention->spelling == SPELLING_BMM)
        line(attention, "def times(a, b) = reshape(matmul(flatten(a, 0, 1), flatten(b, 0, 1), "
                        "dtype=f32), shape(a)[:3] + shape(b)[3:])");
    else
        line(attention, "def times(a, b) = matmul(a, b, dtype=f32)");
    line(attention, "def over_depth(a, b) = times(a, transpose(b))");
    line(attention, "def over_keys(p, b) = times(p, b)");
    line(attention, "def over_queries(p, a) = times(transpose(p), a)");
    line(attention, "def row_dot(a, b) = sum(f32(a) * f32(b), -1, keep_dims=true)");
    if (attention->spelling == SPELLING_GROUPED) {
        line(attention, "def share(x) = x");
        line(attention, "def unshare(x) = sum(x, 2, keep_dims=true)");
        return;
    }
    line(attention,
         "def share(x) = flatten(broadcast(unsqueeze(x, 2), shape(x)[:2] + [%s] + "
         "shape(x)[2:]), 1, 2)",
         group);
    line(attention, "def unshare(x) = sum(reshape(x, [shape(x)[0], %s, %s] + shape(x)[2:]), 2)",
         attention->key_heads, group);
}

// Adds a step to the score function. In `formula`, x is the scores so far, and i and j are a
// query's and a key's position. `derivative` may also use y, the step's result.
static void add_step(struct attention *attention, const char *parameter, const char *formula,
                     const char *derivative) {
    int step = ++attention->step;
    line(attention, "def step%d(x, i, j, t) = %s", step, formula);
    line(attention, "x%d = step%d(x%d, i, j, %s)", step, step, step - 1, parameter);
    PUSH(attention->trial->context, attention->derivatives,
         TEXT(attention, "def back%d(g, x, y, i, j, t) = %s\ng%d = back%d(g%d, x%d, x%d, i, j, %s)",
              step, derivative, step - 1, step, step, step - 1, step, parameter));
}

static void add_scale(struct attention *attention) {
    int kind = choose(attention->choices, 4);
    if (kind >= 2)
        line(attention, "input c: f32[%s] role positive", kind == 2 ? "" : "1");
    if (kind == 0)
        add_step(attention, "0.125", "x * t", "g * t");
    else
        add_step(attention, kind == 1 ? "6" : kind == 2 ? "c * 8" : "c * 6", "x / t", "g / t");
}

// The scores' shape with some axes cut to 1, or left out at the front.
static const char *broadcast_shape(struct attention *attention) {
    bool grouped = attention->spelling == SPELLING_GROUPED;
    const char *axes[] = {attention->batch, grouped ? attention->key_heads : attention->heads,
                          grouped ? attention->group : NULL, attention->queries, attention->keys};
    struct text shape = {0};
    bool keeps_rank = !one_in(attention->choices, 3);
    for (int i = 0; i < COUNT_OF(axes); i++) {
        bool cut = one_in(attention->choices, i < 3 ? 2 : 6);
        if (axes[i] && (!cut || keeps_rank || shape.length))
            append(attention->trial->context, &shape, "%s%s", shape.length ? ", " : "",
                   cut ? "1" : axes[i]);
    }
    return text_string(&shape);
}

static void add_bias(struct attention *attention) {
    const char *type = one_in(attention->choices, 2) ? attention->type : "f32";
    if (one_in(attention->choices, 4)) {
        const char *buckets =
            one_in(attention->choices, 2) ? "clamp(j - i, -4, 4) + 4" : "(i + 2 * j) % 9";
        bool grouped = attention->spelling == SPELLING_GROUPED;
        line(attention, "input bias: %s[9, %s]", type,
             grouped ? attention->key_heads : attention->heads);
        line(attention, "entry = [%s, positions(shape(x0), 1)]", buckets);
        add_step(attention, "gather(bias, entry)", "x + f32(t)", "g");
        attention->bias_gradient = "scatter_add(g, entry, shape(bias))";
    } else {
        const char *shape = broadcast_shape(attention), *last = strrchr(shape, ' ');
        attention->bias_is_level = strcmp(last ? last + 1 : shape, attention->keys) != 0;
        line(attention, "input bias: %s[%s]", type, shape);
        add_step(attention, "bias", "x + f32(t)", "g");
        attention->bias_gradient = "sum_to(g, shape(bias))";
    }
    attention->bias_step = attention->step;
}

static void add_modifier(struct attention *attention) {
    static const char *const modifiers[][3] = {
        {"3", "tanh(x / t) * t", "g * (1 - (y / t) * (y / t))"},
        {"exp(-f32(positions(shape(x0), 1) + 3))", "x - t * f32(abs(i - j))", "g"},
        {"0.25", "select(x > 0, x * x / (1 + abs(x)), 0) + x * t",
         "g * (select(x > 0, 1 - 1 / ((1 + x) * (1 + x)), 0) + t)"},
        {"0.5", "x + sin(x) * t", "g * (1 + cos(x) * t)"},
        {"0.5", "select((i + j) % 2 == 0, x, x * t)", "select((i + j) % 2 == 0, g, g * t)"},
    };
    const char *const *modifier = CHOOSE_FROM(attention->choices, modifiers);
    attention->compares_scores |= strstr(modifier[1], "x > 0") != NULL;
    add_step(attention, modifier[0], modifier[1], modifier[2]);
}

static const char *choose_opening(struct attention *attention) {
    int step = attention->step, width = 1 + 9 * choose(attention->choices, 8);
    switch (choose(attention->choices, 13)) {
    case 0:
    case 1:
        return "j <= i";
    case 2:
        return TEXT(attention, "j <= i + (%s - %s)", attention->keys, attention->queries);
    case 3:
        return TEXT(attention, "(j <= i) & (i - j < %d)", width);
    case 4:
        return TEXT(attention, "(abs(i - j) <= %d) | (j < 2)", width);
    case 5:
        return TEXT(attention, "i // %d == j // %d", width + 3, width + 3);
    case 6:
        line(attention, "input shift%d: s32[] role index", step);
        return TEXT(attention, "s32(i) + shift%d >= s32(j)", step);
    case 7:
        line(attention, "input marks%d: bool[%s + %s]", step, attention->queries, attention->keys);
        line(attention, "ids%d = s32(iota(%s + %s) // %d) * 3 + s32(marks%d)", step,
             attention->queries, attention->keys, width + 3, step);
        return TEXT(attention, "take(ids%d, i) == take(ids%d, j)", step, step);
    case 8:
        line(attention, "input shift%d: s64[] role index", step);
        return TEXT(attention, "~(j %% %d > shift%d + 30) & (s8(j - i) < 9)", width + 40, step);
    case 10:
        return TEXT(attention, "(i %% 50 < %d) & (j < i + 40)", width);
    case 9:
        line(attention, "input mask%d: bool[%s]", step, broadcast_shape(attention));
        return TEXT(attention, "mask%d & (j < i + %d)", step, width);
    default:
        line(attention, "input mask%d: bool[%s]", step, broadcast_shape(attention));
        return TEXT(attention, "mask%d", step);
    }
}

// No predicate closes a tile of this mask: only its values show that.
static void add_additive_mask(struct attention *attention) {
    int step = attention->step;
    line(attention, "input floor%d: f32[%s]", step, broadcast_shape(attention));
    const char *far = one_in(attention->choices, 2) ? "j - i" : "j - 20";
    const char *low = one_in(attention->choices, 2) ? "3e38" : "1e30";
    add_step(attention, TEXT(attention, "floor%d - f32(clamp(%s, 0, 1)) * %s", step, far, low),
             "x + t", "g");
}

static void add_mask(struct attention *attention) {
    if (one_in(attention->choices, 5)) {
        add_additive_mask(attention);
        return;
    }
    const char *open = choose_opening(attention), *fill = "-inf";
    int kind = choose(attention->choices, 5);
    attention->may_close_rows = true;
    if (kind == 3) {
        fill = TEXT(attention, "fill%d", attention->step);
        line(attention, "input %s: f32[] role fill", fill);
    }
    const char *parameter = TEXT(attention, "[%s, %s]", open, kind == 4 ? "-1e30" : fill);
    if (kind == 1)
        add_step(attention, parameter, "x + select(t[0], f32(0), t[1])", "g");
    else if (kind == 2)
        add_step(attention, parameter, "select(~t[0], t[1], x)", "select(~t[0], 0, g)");
    else
        add_step(attention, parameter, "select(t[0], x, t[1])", "select(t[0], g, 0)");
}

// Declares the inputs and leaves the scores in `s`.
static void add_scores(struct attention *attention, bool needs_bias) {
    struct choices *choices = attention->choices;
    choose_shape(attention);
    line(attention, "gradfuse 1");
    declare(attention, "q", false, attention->depth);
    declare(attention, "k", true, attention->depth);
    declare(attention, "v", true, attention->value_depth);
    define_products(attention);
    line(attention, "x0 = over_depth(q, share(k))");
    line(attention, "i = positions(shape(x0), -2); j = positions(shape(x0), -1)");
    add_scale(attention);
    bool biased = one_in(choices, 2) || needs_bias, bias_first = one_in(choices, 3);
    if (biased && bias_first)
        add_bias(attention);
    for (int i = 0; another(choices, 1) && i < 2; i++)
        add_modifier(attention);
    if (biased && !bias_first)
        add_bias(attention);
    for (int i = 0; another(choices, 1) && i < 2; i++)
        add_mask(attention);
    line(attention, "s = x%d", attention->step);
    if (one_in(choices, 4)) {
        line(attention, "input seed: s64[]");
        line(attention, "def drop(x, seed) = dropout(x, seed, 7, 0.25)");
    } else {
        line(attention, "seed = none; def drop(x, seed) = x");
    }
}

// Leaves the probabilities in `p`, by one of the first few spellings. Two of them give zeros for a
// closed row, and only the first has a finite gradient there.
static void add_softmax(struct attention *attention, int spellings) {
    switch (choose(attention->choices, spellings)) {
    case 0:
        line(attention, "p = safe_softmax(s)");
        break;
    case 1:
        line(attention, "p = where(~any(s != -inf, -1, keep_dims=true), 0, softmax(s))");
        break;
    case 2:
        line(attention, "p = softmax(s)");
        break;
    default:
        attention->compares_scores = true;
        line(attention, "e = exp(s - amax(s, -1, keep_dims=true))");
        line(attention, "p = e / sum(e, -1, keep_dims=true)");
    }
}

static void add_output(struct attention *attention) {
    line(attention, "output o = %s(over_keys(%s(drop(p, seed)), share(v)))", attention->type,
         attention->type);
}

static void finish(struct attention *attention, bool has_mask_gradient) {
    struct trial *trial = attention->trial;
    double unit = strcmp(attention->type, "f32") == 0   ? 4e-5
                  : strcmp(attention->type, "f16") == 0 ? 4e-3
                                                        : 3e-2;
    // Sums of score gradients can cancel to nothing, and so need an absolute allowance too.
    PUSH(trial->context, trial->tolerances, (struct tolerance){unit, unit});
    if (attention->spans_scores)
        PUSH(trial->context, trial->rewrites, "fuse_attention");
    if (attention->spans_scores && has_mask_gradient && !attention->bias_is_level)
        PUSH(trial->context, trial->rewrites, "extract_mask_gradient");
    trial->text = text_string(&attention->text);
}

void random_attention_forward(struct trial *trial, struct choices *choices) {
    struct attention attention = {.trial = trial, .choices = choices};
    add_scores(&attention, false);
    add_softmax(&attention, 4);
    add_output(&attention);
    if (one_in(choices, 3))
        line(&attention, "output statistics = logsumexp(s, -1, keep_dims=true)");
    if (one_in(choices, 5))
        line(&attention, "output inner = %s", one_in(choices, 2) ? "x1" : "p");
    finish(&attention, false);
}

// Leaves the gradient of the scores in g<step>.
static void add_score_gradient(struct attention *attention) {
    int form = choose(attention->choices, 3), last = attention->step;
    line(attention, "dp = drop(over_depth(d_o, share(v)), seed)");
    if (form == 0) {
        declare(attention, "o", false, attention->value_depth);
        line(attention, "input statistics: f32[%s, %s, %s, 1] role statistic", attention->batch,
             attention->heads, attention->queries);
        line(attention, "p = exp(s - statistics)");
        line(attention, "g%d = p * (dp - row_dot(o, d_o))", last);
        return;
    }
    add_softmax(attention, 2);
    if (form == 1)
        line(attention, "t = dp * p; g%d = t - p * sum(t, -1, keep_dims=true)", last);
    else
        line(attention, "g%d = p * (dp - sum(dp * p, -1, keep_dims=true))", last);
    if (one_in(attention->choices, 3))
        add_output(attention);
}

void random_attention_backward(struct trial *trial, struct choices *choices) {
    struct attention attention = {.trial = trial, .choices = choices};
    bool only_mask = one_in(choices, 8);
    add_scores(&attention, only_mask);
    declare(&attention, "d_o", false, attention.value_depth);
    add_score_gradient(&attention);
    for (int i = attention.derivatives.count - 1; i >= 0; i--)
        line(&attention, "%s", attention.derivatives.items[i]);
    const char *type = attention.type;
    if (!only_mask) {
        line(&attention, "output d_v = %s(unshare(over_queries(%s(drop(p, seed)), d_o)))", type,
             type);
        line(&attention, "output d_q = %s(over_keys(%s(g0), share(k)))", type, type);
        line(&attention, "output d_k = %s(unshare(over_queries(%s(g0), q)))", type, type);
    }
    bool trains_mask = (!one_in(choices, 4) || only_mask) && attention.bias_step;
    if (trains_mask) {
        line(&attention, "g = g%d", attention.bias_step);
        line(&attention, "output d_bias = %s", one_in(choices, 4) ? "g" : attention.bias_gradient);
    }
    if (one_in(choices, 8))
        line(&attention, "output inner = %s", one_in(choices, 2) ? "dp" : "p");
    finish(&attention, trains_mask);
}

// The joint graph or the backward one, as text.
static const char *differentiated(struct trial *trial, const char *const *inputs, int count,
                                  bool as_pair) {
    jit_gradient_options options = {.size = sizeof options, .inputs = inputs, .input_count = count};
    jit_graph *graph = NULL, *forward = NULL, *backward = NULL;
    char *dumped = NULL;
    if (jit_graph_parse(NULL, trial->text, strlen(trial->text), "trial.gf", &graph) != JIT_OK ||
        jit_graph_differentiate(graph, &options, &forward, as_pair ? &backward : NULL) != JIT_OK ||
        jit_graph_dump(as_pair ? backward : forward, JIT_STAGE_GRAPH, NULL, &dumped) != JIT_OK)
        fail(trial->context, FAILURE_INVALID, "%s\n%s", jit_last_error(), trial->text);
    const char *text = formatted(trial->context, "%s", dumped ? dumped : "");
    jit_text_release(dumped);
    jit_graph_release(backward);
    jit_graph_release(forward);
    jit_graph_release(graph);
    return text;
}

void random_attention_gradient(struct trial *trial, struct choices *choices) {
    static const char *const inputs[] = {"q", "k", "v", "bias"};
    struct attention attention = {.trial = trial, .choices = choices};
    bool only_mask = one_in(choices, 8);
    add_scores(&attention, only_mask);
    add_softmax(&attention, attention.may_close_rows ? 1 : 4);
    add_output(&attention);
    if (one_in(choices, 8))
        line(&attention, "output inner = p");
    bool as_pair = one_in(choices, 2);
    attention.spans_scores &= !(as_pair && attention.is_small && attention.compares_scores);
    finish(&attention, attention.bias_step > 0);
    int first = only_mask ? 3 : 0, end = attention.bias_step ? 4 : 3;
    trial->text = differentiated(trial, inputs + first, end - first, as_pair);
}
