// Memory that is mapped from a file.
#pragma once

#include <stdint.h>

// Takes out of the process the whole pages from `low` up to `high` that only mirror a file. No
// value changes: a later read maps the page again.
void release_mapped_pages(uintptr_t low, uintptr_t high);
