// The decisions behind a random test case. A generator draws every decision from here, so a case is
// shrunk by editing the record and generating again. Generators make 0 the simplest answer.
#pragma once

#include "ir/context.h"

enum {
    MAX_CHOICES = 2048
};

struct choices {
    uint64_t state; // of the random stream
    bool replaying; // gives the recorded answers, and 0 past their end
    int count, next;
    int values[MAX_CHOICES];
    bool starts[MAX_CHOICES]; // where a part begins that may be dropped whole
};

// One step of SplitMix64.
uint64_t random_bits(uint64_t *state);

// A number from 0 to count - 1.
int choose(struct choices *choices, int count);
// True once in `times`.
bool one_in(struct choices *choices, int times);
// Starts a part, and tells whether there is one: on average `mean` in a row.
bool another(struct choices *choices, int mean);
// A permutation of 0 to count - 1.
void choose_order(struct choices *choices, int *order, int count);

#define CHOOSE_FROM(choices, array) ((array)[choose(choices, COUNT_OF(array))])
