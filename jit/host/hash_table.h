// uthash on the heap, for tables that entries leave again. When memory runs out, adding leaves the
// entry's `hh.tbl` NULL and the table as it was.
#pragma once

#include "ir/heap.h"

#define HASH_NONFATAL_OOM 1
#define uthash_malloc(size) heap_allocate(size)
#define uthash_free(memory, size) heap_free(memory)
#include <uthash.h>
#include <utlist.h>
