#include "jit/cache/folder.h"

#include "jit/host/memory.h"
#include "jit/host/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

// What is loaded from here is run, so nobody else may have had a hand in it.
static bool is_private(const struct stat *status) {
    return status->st_uid == geteuid() && (status->st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

static int make_folders(struct context *context, const char *path) {
    char *prefix = formatted(context, "%s/", path);
    int error = 0;
    for (char *slash = strchr(prefix + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(prefix, S_IRWXU) != 0 && errno != EEXIST && error == 0)
            error = errno;
        *slash = '/';
    }
    return error;
}

struct use {
    struct folder folder;
    void (*work)(struct folder folder, void *data);
    void *data;
};

static void call_with_folder(void *data) {
    const struct use *use = data;
    use->work(use->folder, use->data);
}

int folder_use(struct context *context, const char *path, bool create,
               void (*work)(struct folder folder, void *data), void *data) {
    const int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
    int descriptor = open(path, flags), error = 0;
    if (descriptor < 0 && errno == ENOENT && create) {
        error = make_folders(context, path);
        descriptor = open(path, flags);
    }
    if (descriptor < 0)
        return error ? error : errno;
    struct stat status;
    error = fstat(descriptor, &status) != 0 ? errno : is_private(&status) ? 0 : EPERM;
    if (error == 0)
        context_guard(context, call_with_folder, &(struct use){{descriptor}, work, data});
    close(descriptor);
    return error;
}

struct bytes folder_read(struct context *context, struct folder folder, const char *name,
                         uint64_t limit) {
    // The memory comes first, since running out of it would leave the file open.
    struct stat status;
    if (fstatat(folder.descriptor, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return (struct bytes){0};
    if (!S_ISREG(status.st_mode) || !is_private(&status)) {
        errno = EPERM;
        return (struct bytes){0};
    }
    size_t size = (uint64_t)status.st_size < limit ? (size_t)status.st_size : limit, length = 0;
    char *data = allocate_aligned(context, size);
    int file = openat(folder.descriptor, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return (struct bytes){0};
    for (ssize_t got = 0; length < size; length += got > 0 ? (size_t)got : 0) {
        got = read(file, data + length, size - length);
        if (got == 0 || (got < 0 && errno != EINTR))
            break;
    }
    close(file);
    return (struct bytes){data, length};
}

static bool write_all(int file, struct bytes bytes) {
    // Going past this limit raises a signal that ends the process.
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes.size > limit.rlim_cur) {
        errno = EFBIG;
        return false;
    }
    for (size_t done = 0; done < bytes.size;) {
        ssize_t written = write(file, bytes.data + done, bytes.size - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

// There is no fsync(): a file that a crash tears fails its checksum.
bool folder_write(struct folder folder, const char *name, struct bytes bytes) {
    char partial[NAME_MAX + 1];
    (void)snprintf(partial, sizeof partial, "%s.%lx-%llx.partial", name, syscall(SYS_gettid),
                   (unsigned long long)(process_milliseconds() * 1e6));
    int file = openat(folder.descriptor, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                      S_IRUSR | S_IWUSR);
    if (file < 0)
        return false;
    int error = write_all(file, bytes) ? 0 : errno;
    if (close(file) != 0 && error == 0)
        error = errno;
    if (error == 0 && renameat(folder.descriptor, partial, folder.descriptor, name) != 0)
        error = errno;
    if (error != 0)
        unlinkat(folder.descriptor, partial, 0);
    errno = error;
    return error == 0;
}

// Unlike readdir(), this holds nothing that an abandoned visit would leak.
void folder_walk(struct folder folder, bool (*visit)(const char *name, void *data), void *data) {
    _Alignas(struct dirent64) char records[8192];
    lseek(folder.descriptor, 0, SEEK_SET);
    for (long size;
         (size = syscall(SYS_getdents64, folder.descriptor, records, sizeof records)) > 0;) {
        for (long at = 0; at < size;) {
            unsigned short length = 0;
            memcpy(&length, records + at + offsetof(struct dirent64, d_reclen), sizeof length);
            if (!visit(records + at + offsetof(struct dirent64, d_name), data))
                return;
            at += length;
        }
    }
}
