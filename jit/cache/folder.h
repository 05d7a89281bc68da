// A folder that only its user can write to, and the files in it. Functions that fail set errno.
#pragma once

#include "ir/hash.h"

#include <sys/stat.h>

struct folder {
    int descriptor;
};

// Calls `work` with the folder open, and closes it even if the work is abandoned. Gives 0, or an
// errno: EPERM for a folder that someone else owns or can write to.
int folder_use(struct context *context, const char *path, bool create,
               void (*work)(struct folder folder, void *data), void *data);

// At most `limit` bytes of a private, regular file, aligned to 64 bytes. No data on failure.
struct bytes folder_read(struct context *context, struct folder folder, const char *name,
                         uint64_t limit);
// Writes under a name that ends in ".partial", and then renames.
bool folder_write(struct folder folder, const char *name, struct bytes bytes);

// Visits each name until `visit` gives false.
void folder_walk(struct folder folder, bool (*visit)(const char *name, void *data), void *data);
