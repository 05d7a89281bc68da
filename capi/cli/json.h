// Results as programs read them. Each function takes over the values that it is given.
#pragma once

#include "capi/cli/trial.h"

#include <jansson.h>

// A string, whatever the bytes: if they are not UTF-8, those above ASCII become '?'.
json_t *text_json(const char *text);
// null for NaN and the infinities, which JSON lacks.
json_t *number_json(double number);
void set_json(json_t *object, const char *key, json_t *value);
void append_json(json_t *array, json_t *value);

// `files` is NULL, or has the path that each output was written to.
json_t *trial_json(const struct trial *trial, const char *const *files);
void print_json(json_t *value);
