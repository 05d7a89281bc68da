#include "capi/cli/npy.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

// What was read must survive being written.
static void write_and_read(const struct npy *array) {
    jit_tensor tensor = {NULL, npy_dtype(array), array->rank, array->shape, NULL};
    size_t size = (size_t)array->count * (size_t)jit_dtype_bits(tensor.dtype) / 8;
    char header[NPY_WRITTEN_HEADER];
    size_t header_size = npy_format_header(&tensor, header);
    char *file = malloc(header_size + size);
    memcpy(file, header, header_size);
    npy_decode(array, file + header_size);
    struct npy again;
    insist(npy_parse(file, header_size + size, &again), "a written file to read back");
    insist(again.rank == array->rank && npy_dtype(&again) == tensor.dtype &&
               memcmp(again.shape, array->shape, sizeof again.shape) == 0,
           "the same type and shape");
    free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct npy array;
    size_t wanted = npy_bytes_wanted((const char *)data, size);
    if (!npy_parse((const char *)data, size, &array)) {
        insist(array.error[0], "a message");
        return 0;
    }
    insist(wanted > size, "a good file to be read to its end");
    write_and_read(&array);
    return 0;
}
