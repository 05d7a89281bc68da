// The bytes of one file in the disk cache: a header, the value, and the full key.
#pragma once

#include "jit/cache/key.h"

struct entry {
    const char *label; // for people
    struct key key;    // without its digest
    struct bytes value;
};

enum {
    ENTRY_HEADER_BYTES = 192
};

// The file's bytes, in `context`.
struct bytes entry_write(struct context *context, const struct entry *entry);
// Points `entry` into `file`; its value is as aligned as `file` is, up to 64 bytes. False unless
// the parts fit the file exactly.
bool entry_read(struct bytes file, struct entry *entry);
// For a file that entry_read() accepts: whether the checksum holds.
bool entry_is_intact(struct bytes file);
// From the header alone. NULL if that is none.
const char *entry_label(struct bytes header);
