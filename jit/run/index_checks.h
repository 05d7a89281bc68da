// Reading what a run found of its indices.
#pragma once

#include "jit/run/binding.h"
#include "jit/run/frame.h"

// Fails the context if an index was out of range. `site` is that of the caller's own graph.
void report_index_checks(struct context *context, const struct frame *frame,
                         const struct binding_site *site);
// Makes each check pass until its step has run.
void clear_index_checks(const struct frame *frame);
