#include "jit/run/stamps.h"

#include "ir/bytes.h"
#include "jit/host/process.h"
#include "jit/run/overlap.h"

enum {
    SAMPLES = 8
};

// The count goes first, so that a run which sees the new address sees the move too. The lock
// makes it one move for runs that find it together.
void note_address(struct last_address *last, const void *address) {
    if (last->address == address)
        return;
    process_lock();
    last->moves += last->address != address;
    last->address = address;
    process_unlock();
}

void forget_address(struct last_address *last) {
    last->moves++;
}

// The element at `place`, a fraction of 2^32, along the row-major order of a view that has any.
static uint64_t element_at(const struct view *view, uint32_t place) {
    int64_t offset = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        unsigned __int128 scaled = (unsigned __int128)place * (uint64_t)view->shape[axis];
        int64_t index = (int64_t)(scaled >> 32);
        offset = view->strides ? offset + index * view->strides[axis]
                               : offset * view->shape[axis] + index;
        place = (uint32_t)scaled;
    }
    const unsigned char *data = view->data;
    switch (dtype_table[view->dtype].bits) {
    case 4:
        return (data[offset >> 1] >> (offset & 1) * 4) & 0xf;
    case 8:
        return data[offset];
    case 16:
        return ((const uint16_t *)data)[offset];
    case 32:
        return ((const uint32_t *)data)[offset];
    default:
        return ((const uint64_t *)data)[offset];
    }
}

// The number of elements, or any number above SAMPLES.
static int64_t few_elements(const struct view *view) {
    int64_t count = !view_is_empty(view);
    for (int axis = 0; axis < view->rank && count <= SAMPLES; axis++)
        count *= view->shape[axis] > SAMPLES ? SAMPLES + 1 : view->shape[axis];
    return count;
}

// An allocator gives a freed tensor's address to the next one, whose values then tell them apart.
// Reading them all would cost as much as packing them. A scalar or the like is read whole, and so
// may be passed from anywhere.
uint64_t stamp_input(uint64_t stamp, const struct view *input, const struct last_address *last,
                     bool is_fixed) {
    const uint32_t golden_ratio = 0x9e3779b9; // its multiples are spread evenly
    uint64_t words[3 + SAMPLES] = {stamp};
    int64_t count = few_elements(input);
    if (count > SAMPLES) {
        words[1] = (uintptr_t)input->data;
        words[2] = (uint64_t)last->moves;
        count = is_fixed ? 0 : count;
    }
    for (int64_t i = 0; i < count && i < SAMPLES; i++) {
        int64_t place = count > SAMPLES ? i * golden_ratio : ((2 * i + 1) << 31) / count;
        words[3 + i] = element_at(input, (uint32_t)place);
    }
    return digest_of((struct bytes){(const char *)words, sizeof words}).low;
}
