// What a disk hit does with a file's bytes, short of loading the machine code.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Reads the entry, its executable and its layout for a few bindings. It goes on past a wrong
// checksum, so that a fuzzer reaches the rest. Tells whether the executable was accepted.
bool exercise_cache_entry(const void *bytes, size_t size);
