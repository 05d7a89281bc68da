// The disk cache: a folder with a file for each program and each kernel.
//
// Processes share it without locks. A file appears whole or not at all, by renaming, and is trusted
// only if its checksum and its full key hold. Trouble with the folder is logged, never an error.
#pragma once

#include "jit/cache/entry.h"

struct disk {
    const char *folder; // NULL for no disk cache
    uint64_t max_bytes;
};

enum entry_kind {
    ENTRY_PROGRAM,
    ENTRY_KERNEL,
    ENTRY_KIND_COUNT,
};

// `folder` made absolute, or the default one for NULL. NULL if there is no default.
const char *disk_choose_folder(struct context *context, const char *folder);

// The key's value, aligned to 64 bytes in `context`. It has no data on a miss.
struct bytes disk_find(struct context *context, const struct disk *disk, enum entry_kind kind,
                       const struct key *key, const struct logger *logger);
void disk_store(struct context *context, const struct disk *disk, enum entry_kind kind,
                const struct entry *entry, const struct logger *logger);
// The circumstances in which another entry for the same subject differs, or NULL if there is none.
const char *disk_near_miss(struct context *context, const struct disk *disk, const struct key *key);

// Removes the files that were used longest ago until the rest fit. `stored` counts the bytes added
// since the last call.
void disk_trim(struct context *context, const struct disk *disk, uint64_t stored);

// A folder that is missing holds nothing. These give false on an error.
bool disk_measure(struct context *context, const struct disk *disk, uint64_t *entries,
                  uint64_t *bytes);
bool disk_list(struct context *context, const struct disk *disk, struct text *text);
bool disk_clear(struct context *context, const struct disk *disk);
