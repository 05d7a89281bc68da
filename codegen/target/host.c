#include "codegen/target/host.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

// The number that a file about one of the first core's caches starts with, or 0.
static long cache_fact(const char *cpus, int index, const char *name) {
    char path[PATH_MAX], text[32] = "";
    (void)snprintf(path, sizeof path, "%s/cpu0/cache/index%d/%s", cpus, index, name);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    return length > 0 ? strtol(text, NULL, 10) : 0;
}

long host_l2_bytes(const char *cpus) {
    int index = 0;
    while (cache_fact(cpus, index, "level") == 1)
        index++;
    long kibibytes = cache_fact(cpus, index, "level") == 2 ? cache_fact(cpus, index, "size") : 0;
    if (kibibytes > 0)
        return kibibytes * 1024;
#ifdef _SC_LEVEL2_CACHE_SIZE
    // A sandbox may hide that folder. The C library asks whichever core it happens to run on.
    const unsigned hybrid = 1U << 15;
    if (!cpuid_has(7, 0, CPUID_D, hybrid))
        return sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return 0;
}

static bool system_saves_tiles(void) {
    const unsigned tile_state = 3U << 17;
    unsigned saved = 0;
#ifdef __x86_64__
    __asm__("xgetbv" : "=a"(saved) : "c"(0) : "edx");
#endif
    return (saved & tile_state) == tile_state;
}

bool host_has_amx(void) {
    const unsigned bf16_tiles_and_int8 = 0xdU << 22;
    return host_has_avx512_bf16() && cpuid_has(7, 0, CPUID_D, bf16_tiles_and_int8) &&
           system_saves_tiles();
}

bool host_request_amx(void) {
#ifdef __x86_64__
    const long request_permission = 0x1023,
               tile_data = 18; // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
    return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
    return false;
#endif
}
