// Runs generated trials, each in a process of its own, and shrinks any that fails or crashes.
//
//   GRADFUSE_TEST_SEED    the first seed (1)
//   GRADFUSE_TEST_COUNT   how many seeds to try (the test's own number)
//   GRADFUSE_TEST_ONLY    the name of the one property to try
//   GRADFUSE_TEST_SHRINK  seconds to spend on shrinking each failure (20)
//   GRADFUSE_TEST_KEEP    a folder that receives NAME-SEED.gf for each failure; the search goes on
//   GRADFUSE_TEST_EVAL    1 runs every trial on the evaluator, and 0 none
//   GRADFUSE_TEST_SHOW    1 prints each graph before it runs
#pragma once

#include "tests/support/trial.h"

// Fills in the graph, its bindings and what is expected of it.
typedef void (*trial_generator)(struct trial *trial, struct choices *choices);

// Tells whether every trial passed. Prints each failure as a graph file.
bool property_holds(const char *name, trial_generator generate, int count);
