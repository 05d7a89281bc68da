#include "capi/cli/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool is_standard_stream(const char *path) {
    return strcmp(path, "-") == 0;
}

const char *source_name(const char *path) {
    return is_standard_stream(path) ? "<stdin>" : path;
}

struct bytes read_file(struct scope *scope, const char *path,
                       size_t (*wanted)(const char *start, size_t size)) {
    // /dev/stdin cannot be opened when it is a socket, or another user's pipe.
    bool standard = is_standard_stream(path);
    FILE *file = standard ? stdin : fopen(path, "rb");
    if (!file)
        stop(EXIT_BAD_INPUT, "%s: cannot open it: %s", path, strerror(errno));
    char *data = NULL;
    size_t size = 0;
    for (size_t limit = BUFSIZ; size < limit && !feof(file); limit = wanted(data, size)) {
        size_t capacity = 2 * size + BUFSIZ < limit ? 2 * size + BUFSIZ : limit;
        char *larger = realloc(data, capacity);
        if (larger) {
            data = larger;
            size += fread(data + size, 1, capacity - size, file);
        }
        if (!larger || ferror(file)) {
            scope_hold(scope, data, free);
            stop(EXIT_BAD_INPUT, "%s: cannot read it: %s", source_name(path), strerror(errno));
        }
    }
    if (!standard)
        fclose(file);
    scope_hold(scope, data, free);
    return (struct bytes){data, size};
}

static bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

void create_folder(struct scope *scope, const char *path) {
    char *prefix = scope_format(scope, "%s/", path);
    for (char *end = strchr(prefix + 1, '/'); end; end = strchr(end + 1, '/')) {
        *end = '\0';
        int error = mkdir(prefix, 0777) == 0 ? 0 : errno;
        if (error && !is_folder(prefix))
            stop(EXIT_BAD_INPUT, "%s: cannot create the folder: %s", prefix, strerror(error));
        *end = '/';
    }
}

// Escapes as URLs do. A name that is too long is cut, and ends in "%%" and the index, which no
// escaped name holds.
const char *safe_file_name(struct scope *scope, const char *name, int index, const char *suffix) {
    enum {
        KEPT_LENGTH = 200,
        ESCAPE_SIZE = sizeof "%2F"
    };
    char *escaped = NEW(scope, char, (strlen(name) + 1) * ESCAPE_SIZE);
    size_t length = 0;
    for (const unsigned char *byte = (const unsigned char *)name; *byte; byte++) {
        if (*byte < ' ' || strchr("/\\%\x7f", *byte))
            length += (size_t)snprintf(escaped + length, ESCAPE_SIZE, "%%%02X", *byte);
        else
            escaped[length++] = (char)*byte;
    }
    if (length + strlen(suffix) <= NAME_MAX)
        return scope_format(scope, "%s%s", escaped, suffix);
    int kept = KEPT_LENGTH;
    while (kept > 0 && (escaped[kept] & 0xc0) == 0x80) // not inside a UTF-8 character
        kept--;
    return scope_format(scope, "%.*s%%%%%d%s", kept, escaped, index, suffix);
}

static bool write_bytes(int descriptor, struct bytes bytes) {
    for (size_t done = 0; done < bytes.size;) {
        ssize_t written = write(descriptor, bytes.data + done, bytes.size - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += written < 0 ? 0 : (size_t)written;
    }
    return true;
}

// Closes the descriptor, and gives an errno value or 0.
static int write_contents(int descriptor, const struct new_file *file) {
    if (descriptor < 0)
        return errno;
    int error = 0;
    if (!write_bytes(descriptor, file->head) || !write_bytes(descriptor, file->body))
        error = errno;
    if (close(descriptor) != 0 && !error)
        error = errno;
    return error;
}

static mode_t mode_for(const char *path) {
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISREG(status.st_mode))
        return status.st_mode & 0777;
    mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

// Sets `*temporary` once that file exists. Gives an errno value or 0.
static int write_beside(struct scope *scope, const struct new_file *file, char **temporary) {
    if (is_folder(file->path))
        return EISDIR;
    const char *slash = strrchr(file->path, '/');
    int folder_length = slash ? (int)(slash + 1 - file->path) : 0;
    char *path = scope_format(scope, "%.*s.gradfuse-XXXXXX", folder_length, file->path);
    int descriptor = mkstemp(path);
    if (descriptor < 0)
        return errno;
    *temporary = path;
    fchmod(descriptor, mode_for(file->path));
    return write_contents(descriptor, file);
}

static _Noreturn void give_up(const char *path, int error, char *const *temporaries, int count) {
    for (int i = 0; i < count; i++) {
        if (temporaries[i])
            unlink(temporaries[i]);
    }
    stop(EXIT_BAD_INPUT, "%s: cannot write it: %s", path, strerror(error));
}

void replace_files(struct scope *scope, const struct new_file *files, int count) {
    char **temporaries = NEW(scope, char *, count);
    for (int i = 0; i < count; i++) {
        int error = write_beside(scope, &files[i], &temporaries[i]);
        if (error)
            give_up(files[i].path, error, temporaries, count);
    }
    for (int i = 0; i < count; i++) {
        if (rename(temporaries[i], files[i].path) != 0)
            give_up(files[i].path, errno, temporaries + i, count - i);
    }
}

void write_named_files(struct scope *scope, const struct new_file *files, int count) {
    struct new_file *ordinary = NEW(scope, struct new_file, count);
    int ordinary_count = 0;
    for (int i = 0; i < count; i++) {
        struct new_file file = files[i];
        bool standard = is_standard_stream(file.path);
        struct stat status;
        if (standard || (stat(file.path, &status) == 0 && !S_ISREG(status.st_mode))) {
            fflush(stdout);
            int descriptor = standard ? dup(STDOUT_FILENO) : open(file.path, O_WRONLY | O_CLOEXEC);
            int error = write_contents(descriptor, &file);
            if (error)
                give_up(standard ? "<stdout>" : file.path, error, NULL, 0);
            continue;
        }
        char *resolved = NEW(scope, char, PATH_MAX);
        if (realpath(file.path, resolved))
            file.path = resolved;
        ordinary[ordinary_count++] = file;
    }
    replace_files(scope, ordinary, ordinary_count);
}
