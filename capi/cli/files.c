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

bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

void refuse_one_file(const char *first, const char *second) {
    stop(EXIT_BAD_USAGE, "'%s' and '%s' are one file; expected a file for each output", first,
         second);
}

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static char *beside(struct scope *scope, const char *path, const char *name) {
    return scope_format(scope, "%.*s%s", (int)(base_name(path) - path), path, name);
}

// A file is first written under its own name in a temporary folder beside its place. So the file
// system itself tells when two names are one, as it may by ignoring case.
struct staged {
    struct stat place; // the folder that it goes to
    char *folder, *path;
};

// Gives an errno value or 0.
static int stage(struct scope *scope, const struct new_file *files, struct staged *all, int index) {
    const char *path = files[index].path;
    struct staged *staged = &all[index];
    if (is_folder(path))
        return EISDIR;
    if (stat(beside(scope, path, "."), &staged->place) != 0)
        return errno;
    for (int i = 0; i < index && !staged->folder; i++)
        staged->folder = is_same_file(&all[i].place, &staged->place) ? all[i].folder : NULL;
    if (!staged->folder)
        staged->folder = mkdtemp(beside(scope, path, ".gradfuse-XXXXXX"));
    if (!staged->folder)
        return errno;
    staged->path = scope_format(scope, "%s/%s", staged->folder, base_name(path));
    struct stat old;
    bool replaces = lstat(path, &old) == 0 && S_ISREG(old.st_mode);
    int descriptor = open(staged->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor >= 0 && replaces)
        fchmod(descriptor, old.st_mode & 0777);
    return write_contents(descriptor, &files[index]);
}

// The first file that has the same staged file as the one at `index`.
static int first_alike(const struct staged *all, int index) {
    struct stat own, other;
    int first = stat(all[index].path, &own) == 0 ? 0 : index;
    while (first < index && (stat(all[first].path, &other) != 0 || !is_same_file(&own, &other)))
        first++;
    return first;
}

static void unstage(const struct staged *all, int count) {
    for (int i = 0; i < count && all[i].path; i++)
        unlink(all[i].path);
    for (int i = 0; i < count && all[i].folder; i++)
        rmdir(all[i].folder);
}

static _Noreturn void give_up(const char *path, int error) {
    stop(EXIT_BAD_INPUT, "%s: cannot write it: %s", path, strerror(error));
}

void replace_files(struct scope *scope, const struct new_file *files, int count) {
    struct staged *all = NEW(scope, struct staged, count);
    for (int i = 0; i < count; i++) {
        int error = stage(scope, files, all, i);
        if (!error)
            continue;
        int first = error == EEXIST && all[i].path ? first_alike(all, i) : i;
        unstage(all, count);
        if (first < i)
            refuse_one_file(files[first].path, files[i].path);
        give_up(files[i].path, error);
    }
    for (int i = 0; i < count; i++) {
        if (rename(all[i].path, files[i].path) == 0)
            continue;
        int error = errno;
        unstage(all, count);
        give_up(files[i].path, error);
    }
    unstage(all, count);
}

// Unlike realpath(), this also follows a link to a file that does not exist yet.
static const char *follow_links(struct scope *scope, const char *path) {
    enum {
        MAX_LINKS = 40
    };
    const char *end = path;
    for (int links = 0; links < MAX_LINKS; links++) {
        char *target = NEW(scope, char, PATH_MAX);
        if (readlink(end, target, PATH_MAX - 1) < 0)
            return end;
        end = *target == '/' ? target : beside(scope, end, target);
    }
    give_up(path, ELOOP);
}

// Such as /dev/stdout, whose file may have no name to replace.
static bool is_standard_output(const char *path) {
    struct stat file, output;
    return is_standard_stream(path) ||
           (stat(path, &file) == 0 && fstat(STDOUT_FILENO, &output) == 0 &&
            is_same_file(&file, &output));
}

void write_named_files(struct scope *scope, const struct new_file *files, int count) {
    struct new_file *ordinary = NEW(scope, struct new_file, count);
    int ordinary_count = 0;
    for (int i = 0; i < count; i++) {
        struct new_file file = files[i];
        bool standard = is_standard_output(file.path);
        struct stat status;
        if (standard || (stat(file.path, &status) == 0 && !S_ISREG(status.st_mode))) {
            fflush(stdout);
            int descriptor = standard ? dup(STDOUT_FILENO) : open(file.path, O_WRONLY | O_CLOEXEC);
            int error = write_contents(descriptor, &file);
            if (error)
                give_up(standard ? "<stdout>" : file.path, error);
            continue;
        }
        file.path = follow_links(scope, file.path);
        ordinary[ordinary_count++] = file;
    }
    replace_files(scope, ordinary, ordinary_count);
}
