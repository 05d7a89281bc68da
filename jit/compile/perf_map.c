#include "jit/compile/perf_map.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

// Kernels are numbered in the order of the steps that first use them.
static bool write_lines(int file, const struct compiled *compiled) {
    const struct executable *executable = &compiled->executable;
    int64_t named = 0;
    for (int64_t s = 0; s < executable->steps.count; s++) {
        const struct executable_step *step = &executable->steps.items[s];
        if (step->kernel != named)
            continue;
        const struct code *code = compiled->codes[named++];
        for (int i = 0; i < code->section_count; i++)
            if (dprintf(file, "%" PRIxPTR " %zx gradfuse:%s:%08" PRIx32 "\n",
                        code->sections[i].start, code->sections[i].size,
                        executable_bytes(executable, step->name).data,
                        (uint32_t)digest_of(code->key).low) < 0)
                return false;
    }
    return true;
}

void perf_map_add(const struct compiled *compiled, const struct logger *logger) {
    char path[64];
    (void)snprintf(path, sizeof path, "/tmp/perf-%ld.map", (long)getpid());
    // Anyone can make files there, so it must be a plain one of our own.
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
                    S_IRUSR | S_IWUSR);
    struct stat status;
    bool written = file >= 0 && fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
                   status.st_uid == geteuid() && status.st_nlink == 1 &&
                   write_lines(file, compiled);
    if (file >= 0)
        close(file);
    if (!written)
        log_message(logger, LOG_WARNING, "cannot write the kernels' names to %s", path);
}
