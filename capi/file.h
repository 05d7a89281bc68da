// Reading a whole file of text, which may be a pipe.
#pragma once

#include <gradfuse/jit.h>

struct file_text {
    char *bytes; // for heap_free(), even after a failure
    size_t size;
};

jit_status read_text_file(const char *path, struct file_text *text);
// Leaves the message for `errno`.
jit_status refuse_unreadable(const char *path);
