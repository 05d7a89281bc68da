#include "capi/cli/destinations.h"

#include "capi/cli/files.h"

#include <sys/stat.h>
#include <unistd.h>

static bool find_file(const char *path, int stream, struct stat *status) {
    return (is_standard_stream(path) ? fstat(stream, status) : stat(path, status)) == 0;
}

// Only an ordinary file loses by it: a terminal or a socket may well be both read and written.
static void check_sources(struct words sources, const char *path, const struct stat *target) {
    for (int i = 0; S_ISREG(target->st_mode) && i < sources.count; i++) {
        struct stat source;
        if (find_file(sources.items[i], STDIN_FILENO, &source) && is_same_file(&source, target))
            stop(EXIT_BAD_USAGE,
                 "writing '%s' would overwrite the input '%s'; choose another place", path,
                 source_name(sources.items[i]));
    }
}

static void check_not_read(const struct options *options, const char *path,
                           const struct stat *target) {
    check_sources(options->operands, path, target);
    check_sources(options->rules, path, target);
    check_sources(options->plugins, path, target);
}

// Files that do not exist yet are told apart by replace_files().
void check_named_files(const struct options *options, struct words paths) {
    for (int i = 0; i < paths.count; i++) {
        struct stat target, earlier;
        if (!find_file(paths.items[i], STDOUT_FILENO, &target))
            continue;
        check_not_read(options, paths.items[i], &target);
        for (int j = 0; j < i; j++) {
            if (find_file(paths.items[j], STDOUT_FILENO, &earlier) &&
                is_same_file(&earlier, &target))
                refuse_one_file(paths.items[j], paths.items[i]);
        }
    }
}

void check_replaced_files(const struct options *options, struct words arrays, struct words paths) {
    for (int i = 0; i < paths.count; i++) {
        struct stat target;
        if (lstat(paths.items[i], &target) != 0)
            continue;
        check_not_read(options, paths.items[i], &target);
        check_sources(arrays, paths.items[i], &target);
    }
}
