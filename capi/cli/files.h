// Reading files, and replacing several so that a failure leaves the old ones whole.
#pragma once

#include "capi/cli/scope.h"

#include <sys/stat.h>

struct bytes {
    const char *data;
    size_t size;
};

// Whether the path is "-", which stands for standard input or output.
bool is_standard_stream(const char *path);
// What messages call a file that is read.
const char *source_name(const char *path);

// Reads a file or a pipe to its end, or until it has as many bytes as `wanted` asks for on seeing
// the start. An endless or huge file of the wrong kind is thus refused quickly.
struct bytes read_file(struct scope *scope, const char *path,
                       size_t (*wanted)(const char *start, size_t size));

// Creates the folder and its parents, where they are missing.
void create_folder(struct scope *scope, const char *path);

// A name that stays inside its folder, and differs for each `name` and `index`.
const char *safe_file_name(struct scope *scope, const char *name, int index, const char *suffix);

bool is_same_file(const struct stat *a, const struct stat *b);
// Stops, since two outputs would go to one file.
_Noreturn void refuse_one_file(const char *first, const char *second);

struct new_file {
    const char *path;
    struct bytes head, body;
};

// Writes every file under a temporary name, and only then moves them all into place. Two paths
// to one place are refused.
void replace_files(struct scope *scope, const struct new_file *files, int count);
// The same for paths that the user named: links are followed, and "-", devices and pipes written
// to.
void write_named_files(struct scope *scope, const struct new_file *files, int count);
