// Graphs and rules from short texts, through the public API. The version line is added.
#pragma once

#include "capi/graph.h"
#include "ir/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

// Messages name the texts "t.gf" and "t.rules", in which they start at line 2.
jit_status parse_graph_text(const jit_rules *rules, const char *text, jit_graph **graph);
jit_status parse_rules_text(jit_rules *rules, const char *text);

// These fail the test on an error.
jit_graph *parsed_graph(const jit_rules *rules, const char *text);
jit_rules *parsed_rules(const char *text);
// Lasts until the next call.
const char *graph_text(const jit_graph *graph);

// Whether two graphs compute their outputs by the same nodes, whatever the names and roles.
void assert_same_structure(const jit_graph *actual, const jit_graph *expected);
void assert_contains(const char *text, const char *part);
