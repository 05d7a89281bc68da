#include "tests/support/fenced_tensor.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct fenced_memory fenced_map(size_t size, int pattern, bool flush_with_start) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t room = (size + page - 1) / page * page;
    struct fenced_memory memory = {.mapped = room + 2 * page, .size = size};
    memory.mapping = mmap(NULL, memory.mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory.mapping == MAP_FAILED ||
        (room > 0 && mprotect(memory.mapping + page, room, PROT_READ | PROT_WRITE) != 0))
        abort();
    memory.start = memory.mapping + page + (flush_with_start ? 0 : room - size);
    memset(memory.start, pattern, size);
    return memory;
}

void fenced_unmap(struct fenced_memory *memory) {
    munmap(memory->mapping, memory->mapped);
}

// All ones is a NaN in every float type.
static int pattern_of(jit_dtype dtype) {
    return dtype_is((enum dtype)dtype, FAMILY_FLOAT) ? 0xff : 0x55;
}

void fenced_create(struct fenced_tensor *tensor, const jit_port *port, bool flush_with_start) {
    *tensor = (struct fenced_tensor){.port = *port, .count = 1};
    int64_t before = 0, after = 1;
    for (int axis = 0; axis < port->rank; axis++) {
        int64_t reach = (port->shape[axis] - 1) * port->strides[axis];
        *(reach < 0 ? &before : &after) += llabs(reach);
        tensor->count *= port->shape[axis];
    }
    if (tensor->count == 0)
        before = after = 0;
    int bits = dtype_table[port->dtype].bits;
    size_t lead = (size_t)(before * bits + 7) / 8, rest = (size_t)(after * bits + 7) / 8;
    tensor->memory = fenced_map(lead + rest, pattern_of(port->dtype), flush_with_start);
    tensor->data = tensor->memory.start + lead;
}

jit_tensor fenced_view(const struct fenced_tensor *tensor) {
    const jit_port *port = &tensor->port;
    return (jit_tensor){tensor->data, port->dtype, port->rank, port->shape, port->strides};
}

static int64_t offset_of(const jit_port *port, int64_t element) {
    int64_t offset = 0;
    for (int axis = port->rank - 1; axis >= 0; axis--) {
        offset += element % port->shape[axis] * port->strides[axis];
        element /= port->shape[axis];
    }
    return offset;
}

union scalar fenced_load(const struct fenced_tensor *tensor, int64_t element) {
    return scalar_load((enum dtype)tensor->port.dtype, tensor->data,
                       offset_of(&tensor->port, element));
}

void fenced_store(const struct fenced_tensor *tensor, int64_t element, union scalar value) {
    scalar_store((enum dtype)tensor->port.dtype, tensor->data, offset_of(&tensor->port, element),
                 value);
}

bool fenced_gaps_are_intact(const struct fenced_tensor *tensor) {
    int pattern = pattern_of(tensor->port.dtype), bytes = dtype_table[tensor->port.dtype].bits / 8;
    for (int64_t i = 0; i < tensor->count; i++) {
        if (bytes == 0)
            fenced_store(tensor, i, (union scalar){.integer = pattern & 0xf});
        else
            memset((char *)tensor->data + offset_of(&tensor->port, i) * bytes, pattern,
                   (size_t)bytes);
    }
    for (size_t i = 0; i < tensor->memory.size; i++)
        if (tensor->memory.start[i] != pattern)
            return false;
    return true;
}
