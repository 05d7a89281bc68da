#include "tests/support/choices.h"

uint64_t random_bits(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

static int record(struct choices *choices, int fresh, int count) {
    if (choices->next == MAX_CHOICES)
        return 0;
    int at = choices->next++;
    if (choices->replaying)
        fresh = at < choices->count ? choices->values[at] % count : 0;
    choices->values[at] = fresh;
    choices->starts[at] = false;
    return fresh;
}

static int below(struct choices *choices, int count) {
    return (int)(random_bits(&choices->state) % (uint64_t)count);
}

int choose(struct choices *choices, int count) {
    return record(choices, below(choices, count), count);
}

bool one_in(struct choices *choices, int times) {
    return record(choices, below(choices, times) == 0, 2);
}

bool another(struct choices *choices, int mean) {
    bool more = record(choices, below(choices, mean + 1) != 0, 2);
    choices->starts[choices->next - 1] = true;
    return more;
}

void choose_order(struct choices *choices, int *order, int count) {
    for (int i = 0; i < count; i++) {
        int other = i == 0 ? 0 : i - choose(choices, i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
}
