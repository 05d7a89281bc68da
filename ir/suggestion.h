// Finding the name that a misspelt one was meant to be.
#pragma once

#include "ir/context.h"

// Set `given` and zero the rest.
struct suggestion {
    const char *given;
    const char *best; // NULL while no name is near enough
    size_t length;    // of `best`
    int distance;
};

void suggest(struct suggestion *suggestion, const char *name);
// The same for each key that has a value.
void suggest_keys(struct suggestion *suggestion, const struct table *names);
// Such as " (did you mean `layer_norm`?)", or "".
const char *suggestion_text(struct context *context, const struct suggestion *suggestion);
