#include "jit/cache/disk.h"

#include "jit/cache/folder.h"
#include "jit/host/process.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// A file is named SUBJECT-CIRCUMSTANCES.KIND, from two digests.
enum {
    SUBJECT_DIGITS = 32,
    CIRCUMSTANCES_DIGITS = 16
};

static const char *const kind_names[ENTRY_KIND_COUNT] = {"program", "kernel"};

static const char *file_name(struct context *context, enum entry_kind kind, const struct key *key) {
    return formatted(context, "%016" PRIx64 "%016" PRIx64 "-%016" PRIx64 ".%s",
                     key->subject_digest.high, key->subject_digest.low,
                     digest_of(string_bytes(key->circumstances)).low, kind_names[kind]);
}

// The kind of one of our files, whole or partial, or -1. No other file is ever touched.
static int kind_of(const char *name) {
    const char *digits = "0123456789abcdef";
    if (strspn(name, digits) != SUBJECT_DIGITS || name[SUBJECT_DIGITS] != '-')
        return -1;
    name += SUBJECT_DIGITS + 1;
    if (strspn(name, digits) != CIRCUMSTANCES_DIGITS || name[CIRCUMSTANCES_DIGITS] != '.')
        return -1;
    name += CIRCUMSTANCES_DIGITS + 1;
    for (int kind = 0; kind < ENTRY_KIND_COUNT; kind++)
        if (strncmp(name, kind_names[kind], strlen(kind_names[kind])) == 0)
            return kind;
    return -1;
}

static const char *setting(const char *variable) {
    const char *value = secure_getenv(variable);
    return value && *value ? value : NULL;
}

const char *disk_choose_folder(struct context *context, const char *folder) {
    const char *base = setting("XDG_CACHE_HOME"), *home = setting("HOME");
    if (!folder)
        folder = setting("GRADFUSE_CACHE_DIR");
    if (!folder && base && *base == '/')
        folder = formatted(context, "%s/gradfuse", base);
    if (!folder && home)
        folder = formatted(context, "%s/.cache/gradfuse", home);
    if (!folder)
        return NULL;
    char here[PATH_MAX];
    return *folder != '/' && getcwd(here, sizeof here) ? formatted(context, "%s/%s", here, folder)
                                                       : formatted(context, "%s", folder);
}

static const char *reason(struct context *context, int error) {
    char buffer[128];
    return error == EPERM ? "it is not private: another user owns it, or others can write to it"
                          : formatted(context, "%s", strerror_r(error, buffer, sizeof buffer));
}

// ---- One entry ----------------------------------------------------------------------------------

struct access {
    struct context *context;
    const struct disk *disk;
    const char *name;
    const struct key *key;
    struct bytes bytes;
    const char *trouble;
};

static void find_in(struct folder folder, void *data) {
    struct access *access = data;
    struct bytes file = folder_read(access->context, folder, access->name, access->disk->max_bytes);
    struct entry entry;
    if (!file.data)
        access->trouble = errno == ENOENT ? NULL : reason(access->context, errno);
    else if (!entry_read(file, &entry) || !entry_is_intact(file))
        access->trouble = "it is damaged";
    else if (!bytes_equal(entry.key.subject, access->key->subject) ||
             strcmp(entry.key.circumstances, access->key->circumstances) != 0)
        access->trouble = "it holds another key";
    else
        access->bytes = entry.value;
    if (access->bytes.data) // marks it as used
        utimensat(folder.descriptor, access->name, NULL, AT_SYMLINK_NOFOLLOW);
}

struct bytes disk_find(struct context *context, const struct disk *disk, enum entry_kind kind,
                       const struct key *key, const struct logger *logger) {
    if (!disk->folder)
        return (struct bytes){0};
    struct access access = {context, disk, file_name(context, kind, key), key};
    int error = folder_use(context, disk->folder, false, find_in, &access);
    // Each compile looks for a program, and one warning is enough.
    if (error != 0 && error != ENOENT && kind == ENTRY_PROGRAM)
        log_message(logger, LOG_WARNING, "not reading the cache folder %s: %s", disk->folder,
                    reason(context, error));
    if (access.trouble)
        log_message(logger, LOG_WARNING, "ignoring the cache entry %s/%s: %s", disk->folder,
                    access.name, access.trouble);
    return access.bytes;
}

static void store_in(struct folder folder, void *data) {
    struct access *access = data;
    if (!folder_write(folder, access->name, access->bytes))
        access->trouble = reason(access->context, errno);
}

void disk_store(struct context *context, const struct disk *disk, enum entry_kind kind,
                const struct entry *entry, const struct logger *logger) {
    if (!disk->folder)
        return;
    struct access access = {context, disk, file_name(context, kind, &entry->key),
                            .bytes = entry_write(context, entry)};
    if (access.bytes.size > disk->max_bytes)
        access.trouble = "the program is larger than the cache's limit";
    int error = access.trouble ? 0 : folder_use(context, disk->folder, true, store_in, &access);
    if ((error != 0 || access.trouble) && kind == ENTRY_PROGRAM)
        log_message(logger, LOG_WARNING, "not writing to the cache folder %s: %s", disk->folder,
                    error ? reason(context, error) : access.trouble);
}

// ---- The whole folder ---------------------------------------------------------------------------

struct file {
    const char *name;
    uint64_t size;
    struct timespec used;
};

struct survey {
    struct context *context;
    const struct disk *disk;
    void (*then)(struct survey *survey);
    void *data;
    const char *prefix; // of the names that matter; NULL for all

    struct folder folder;
    LIST(struct file) files; // oldest first
    uint64_t bytes;
};

static bool note_file(const char *name, void *data) {
    struct survey *survey = data;
    struct stat status;
    if (kind_of(name) >= 0 &&
        (!survey->prefix || strncmp(name, survey->prefix, SUBJECT_DIGITS) == 0) &&
        fstatat(survey->folder.descriptor, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        !S_ISDIR(status.st_mode)) {
        PUSH(survey->context, survey->files,
             (struct file){formatted(survey->context, "%s", name), (uint64_t)status.st_size,
                           status.st_mtim});
        survey->bytes += (uint64_t)status.st_size;
    }
    return true;
}

// A program holds copies of its kernels, so of equally old files the kernels go first.
static int compare_files(const void *left, const void *right) {
    const struct file *a = left, *b = right;
    if (a->used.tv_sec != b->used.tv_sec)
        return a->used.tv_sec < b->used.tv_sec ? -1 : 1;
    if (a->used.tv_nsec != b->used.tv_nsec)
        return a->used.tv_nsec < b->used.tv_nsec ? -1 : 1;
    return kind_of(b->name) - kind_of(a->name);
}

static void survey_in(struct folder folder, void *data) {
    struct survey *survey = data;
    survey->folder = folder;
    folder_walk(folder, note_file, survey);
    if (survey->files.count > 0)
        qsort(survey->files.items, (size_t)survey->files.count, sizeof(struct file), compare_files);
    if (survey->then)
        survey->then(survey);
}

static int try_survey(struct survey *survey) {
    const char *path = survey->disk->folder;
    return path ? folder_use(survey->context, path, false, survey_in, survey) : 0;
}

static bool take_survey(struct survey *survey) {
    int error = try_survey(survey);
    if (error != 0 && error != ENOENT)
        fail(survey->context, FAILURE_IO, "cannot use the cache folder %s: %s",
             survey->disk->folder, reason(survey->context, error));
    return !failed(survey->context);
}

static void compare_newest(struct survey *survey) {
    const char **circumstances = survey->data;
    const char *ours = *circumstances;
    *circumstances = NULL;
    for (int i = survey->files.count - 1; i >= 0 && !*circumstances; i--) {
        struct entry entry;
        if (entry_read(folder_read(survey->context, survey->folder, survey->files.items[i].name,
                                   survey->disk->max_bytes),
                       &entry) &&
            strcmp(ours, entry.key.circumstances) != 0)
            *circumstances = differing_lines(survey->context, ours, entry.key.circumstances);
    }
}

const char *disk_near_miss(struct context *context, const struct disk *disk,
                           const struct key *key) {
    const char *text = key->circumstances;
    try_survey(&(struct survey){context, disk, compare_newest, (void *)&text,
                                file_name(context, ENTRY_PROGRAM, key)});
    return text == key->circumstances ? NULL : text;
}

static void remove_oldest(struct survey *survey) {
    uint64_t limit = *(const uint64_t *)survey->data;
    for (int i = 0; i < survey->files.count && survey->bytes > limit; i++) {
        const struct file *file = &survey->files.items[i];
        if (unlinkat(survey->folder.descriptor, file->name, 0) == 0 || errno == ENOENT)
            survey->bytes -= file->size;
    }
}

static bool count_down(const char *name, void *left) {
    (void)name;
    return --*(int *)left > 0;
}

static void count_names(struct folder folder, void *left) {
    folder_walk(folder, count_down, left);
}

// Surveying a large folder takes as long as a compile. So it is done by chance, about once for each
// 1/128 of the limit that is stored, and leaves 1/8 free for what is stored before the next time.
void disk_trim(struct context *context, const struct disk *disk, uint64_t stored) {
    enum {
        LARGE_FOLDER_FILES = 512
    };
    int left = LARGE_FOLDER_FILES;
    if (!disk->folder || folder_use(context, disk->folder, false, count_names, &left) != 0)
        return;
    double now = process_milliseconds();
    uint64_t chance = digest_of((struct bytes){(const char *)&now, sizeof now}).low;
    uint64_t limit = left > 0 ? disk->max_bytes : disk->max_bytes - disk->max_bytes / 8;
    if (left > 0 || chance % (disk->max_bytes / 128 + 1) < stored)
        try_survey(&(struct survey){context, disk, remove_oldest, &limit});
}

bool disk_measure(struct context *context, const struct disk *disk, uint64_t *entries,
                  uint64_t *bytes) {
    struct survey survey = {context, disk};
    bool done = take_survey(&survey);
    *entries = (uint64_t)survey.files.count;
    *bytes = survey.bytes;
    return done;
}

static void list_files(struct survey *survey) {
    for (int i = survey->files.count - 1; i >= 0; i--) {
        const struct file *file = &survey->files.items[i];
        const char *label = entry_label(
            folder_read(survey->context, survey->folder, file->name, ENTRY_HEADER_BYTES));
        char used[32] = "";
        struct tm parts;
        if (localtime_r(&file->used.tv_sec, &parts))
            (void)strftime(used, sizeof used, "%Y-%m-%d %H:%M:%S", &parts);
        bool is_kernel = kind_of(file->name) == ENTRY_KERNEL;
        append(survey->context, survey->data, "%-7s  %.12s  %9" PRIu64 " bytes  %s  ",
               kind_names[is_kernel ? ENTRY_KERNEL : ENTRY_PROGRAM], file->name, file->size, used);
        for (label = label ? label : "(damaged)"; *label; label++)
            append(survey->context, survey->data, "%c",
                   *label >= ' ' && *label <= '~' ? *label : '?');
        append(survey->context, survey->data, "\n");
    }
}

bool disk_list(struct context *context, const struct disk *disk, struct text *text) {
    return take_survey(&(struct survey){context, disk, list_files, text});
}

static void remove_all(struct survey *survey) {
    for (int i = 0; i < survey->files.count; i++) {
        const char *name = survey->files.items[i].name;
        if (unlinkat(survey->folder.descriptor, name, 0) != 0 && errno != ENOENT)
            fail(survey->context, FAILURE_IO, "cannot remove %s/%s: %s", survey->disk->folder, name,
                 reason(survey->context, errno));
    }
}

bool disk_clear(struct context *context, const struct disk *disk) {
    return take_survey(&(struct survey){context, disk, remove_all});
}
