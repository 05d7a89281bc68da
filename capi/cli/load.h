// The library's handles, made as the options ask and held by a scope.
#pragma once

#include "capi/cli/options.h"

// The built-in rules with those of --rules and --plugin.
jit_rules *load_rules(struct scope *scope, const struct options *options);
// The first operand as a graph. NULL `rules` are the built-in ones.
jit_graph *load_graph(struct scope *scope, const struct options *options, const jit_rules *rules);
// The two operands, each under its rules. A lone one serves twice but is read once, since it may be
// a pipe.
void load_graph_pair(struct scope *scope, const struct options *options,
                     const jit_rules *const rules[2], jit_graph *graphs[2]);
void hold_graph(struct scope *scope, jit_graph *graph);

jit_cache *open_cache(struct scope *scope, const struct options *options);
// All but the cache.
jit_compile_options compile_options(const struct options *options);
