// Tensors in the command's own memory.
#pragma once

#include "capi/cli/scope.h"

bool is_float(jit_dtype dtype);
// The least and greatest values of an integer or bool type.
void integer_range(jit_dtype dtype, long double *low, long double *high);

int64_t element_count(const jit_tensor *tensor);
// Of a dense tensor.
size_t byte_count(const jit_tensor *tensor);
// Such as "f32[2, 3]".
const char *type_text(struct scope *scope, const jit_tensor *tensor);
// Such as "[1, 2]", for the element at a row-major position.
const char *coordinates_text(struct scope *scope, const jit_tensor *tensor, int64_t element);

// A zeroed tensor with the port's type, shape and strides.
jit_tensor create_tensor(struct scope *scope, const jit_port *port);
// A zeroed, dense tensor with the shape of `like`, whose shape it points to.
jit_tensor create_dense(struct scope *scope, const jit_tensor *like, jit_dtype dtype);
jit_tensor dense_copy(struct scope *scope, const jit_tensor *tensor, jit_dtype dtype);

// Whether two elements might share memory, as with a stride of 0.
bool may_overlap_itself(const jit_tensor *tensor);
// Converts and lays out `from`. Where elements of `to` share memory, one of their values is kept.
void store_values(const jit_tensor *from, const jit_tensor *to);
