// NumPy's .npy format, versions 1 to 3. Nothing here allocates, prints or stops.
#pragma once

#include <gradfuse/jit.h>

enum {
    NPY_MAX_HEADER = 1 << 16,
    NPY_WRITTEN_HEADER = 512
};

struct npy {
    char kind; // NumPy's letter: f, i, u, b or V
    int item_size;
    bool has_byte_order;
    bool swapped; // not in this machine's byte order
    bool fortran_order;
    int rank;
    int64_t shape[JIT_MAX_RANK];
    int64_t count;
    const char *data;
    char error[256];
};

// Given the start of a file, how much of it npy_parse() needs in order to judge it.
size_t npy_bytes_wanted(const char *start, size_t size);
// Reads a whole file, which `array` then points into. False with `array->error` set.
bool npy_parse(const char *bytes, size_t size, struct npy *array);

// The type that npy_decode() gives: the file's own, or a wider one where gradfuse lacks that.
jit_dtype npy_dtype(const struct npy *array);
// Whether the file has bits of a type that NumPy lacks, and does not say which.
bool npy_is_raw(const struct npy *array);
// Whether a raw file's bits may be of that type.
bool npy_may_hold(const struct npy *array, jit_dtype dtype);
// Copies the values in the file's order, in this machine's byte order.
void npy_decode(const struct npy *array, void *values);

// The type in which values of `dtype` are saved.
jit_dtype npy_saved_dtype(jit_dtype dtype);
// Writes the header for a dense tensor of a saved type, and gives its length.
size_t npy_format_header(const jit_tensor *tensor, char header[NPY_WRITTEN_HEADER]);
