// The reader of oneDNN Graph JSON files.
#pragma once

#include "ir/graph.h"

// Whether `text` is JSON, and so not graph text.
bool is_onednn_graph(const char *text, size_t size);

// `library` has the built-in definitions, and `name` stands for the file in messages. A tensor is
// named by its id in decimal. NULL on an error.
struct graph *read_onednn_graph(struct context *context, const struct library *library,
                                const char *text, size_t size, const char *name);
