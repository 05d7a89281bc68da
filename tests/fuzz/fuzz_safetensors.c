#include "ir/safetensors.h"
#include "tests/fuzz/fuzz.h"

// Whatever the header says, the tensors that it is trusted for tile the end of the file.
static void check_tensors(const struct safetensors *header, size_t size) {
    for (int i = header->tensors.count - 1; i >= 0; i--) {
        const struct stored_tensor *tensor = &header->tensors.items[i];
        insist(tensor->size <= size && tensor->offset == size - tensor->size, "no gap or overlap");
        size = tensor->offset;
        size_t bytes = (size_t)dtype_table[tensor->dtype].bits / 8;
        for (int axis = 0; axis < tensor->rank; axis++)
            bytes *= (size_t)tensor->shape[axis];
        insist(tensor->obstacle || bytes == tensor->size, "the bytes of the shape");
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct context context = {0};
    struct safetensors header;
    if (read_safetensors(&context, (const char *)data, size, &header))
        check_tensors(&header, size);
    else
        insist(context.message[0], "a message");
    context_release(&context);
    return 0;
}
