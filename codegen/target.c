#include "codegen/target.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

// Sets of instructions that a target asks of the host.
enum extension {
    EXTENSION_SSE2 = 1,
    EXTENSION_AVX = 2,
    EXTENSION_AVX2 = 4,
    EXTENSION_AVX_VNNI = 8,
    EXTENSION_AVX512 = 16,
    EXTENSION_AVX512_VNNI = 32,
    EXTENSION_AVX512_BF16 = 64,
    EXTENSION_AMX = 128,
    EXTENSION_NEON = 256,
};

enum {
    AVX_TRAITS = TARGET_ROUNDING | TARGET_MASKED_WORDS,
    AVX2_TRAITS = AVX_TRAITS | TARGET_FMA | TARGET_F16_CONVERT,
    AVX512_TRAITS = AVX2_TRAITS | TARGET_MASKED_MEMORY,
    BF16_TRAITS = AVX512_TRAITS | TARGET_INT8_DOT | TARGET_BF16_DOT | TARGET_BIT_FIELDS,
    NEON_TRAITS = TARGET_ROUNDING | TARGET_FMA | TARGET_F16_CONVERT,
    KIB = 1024,
};

#define X86_64 ARCHITECTURE_X86_64, "x86_64-unknown-linux-gnu"
#define AARCH64 ARCHITECTURE_AARCH64, "aarch64-unknown-linux-gnu"

// The host is the last row that it can run.
// clang-format off
static const struct row {
    enum extension needs;
    struct target target;
} rows[] = {
    {EXTENSION_SSE2, {"sse2", X86_64, "x86-64", "", 0, 16, 16, 6, 2, 32 * KIB, 256 * KIB}},
    {EXTENSION_AVX, {"avx", X86_64, "x86-64-v2", "+avx", AVX_TRAITS, 32, 16, 6, 2, 32 * KIB, 256 * KIB}},
    {EXTENSION_AVX2, {"avx2", X86_64, "x86-64-v3", "", AVX2_TRAITS, 32, 16, 6, 2, 32 * KIB, 512 * KIB}},
    {EXTENSION_AVX_VNNI, {"avx2-vnni", X86_64, "x86-64-v3", "+avxvnni",
                          AVX2_TRAITS | TARGET_INT8_DOT, 32, 16, 6, 2, 48 * KIB, 1024 * KIB}},
    {EXTENSION_AVX512, {"avx512", X86_64, "x86-64-v4", "", AVX512_TRAITS, 64, 32, 6, 4, 32 * KIB, 1024 * KIB}},
    {EXTENSION_AVX512_VNNI, {"avx512-vnni", X86_64, "x86-64-v4", "+avx512vnni",
                             AVX512_TRAITS | TARGET_INT8_DOT, 64, 32, 6, 4, 32 * KIB, 1024 * KIB}},
    {EXTENSION_AVX512_BF16, {"avx512-bf16", X86_64, "x86-64-v4", "+avx512vnni,+avx512bf16,+avx512vbmi",
                             BF16_TRAITS, 64, 32, 6, 4, 32 * KIB, 1024 * KIB}},
    {EXTENSION_AMX, {"amx", X86_64, "x86-64-v4", "+avx512vnni,+avx512bf16,+avx512vbmi",
                     BF16_TRAITS | TARGET_MATRIX_UNIT, 64, 32, 6, 4, 48 * KIB, 2048 * KIB}},
    {EXTENSION_NEON, {"neon", AARCH64, "generic", "+neon", NEON_TRAITS, 16, 32, 6, 4, 64 * KIB, 1024 * KIB}},
};
// clang-format on

#if defined(__x86_64__)
#define HOST_HAS(feature) (__builtin_cpu_supports(feature) != 0)

// Compilers differ in whether __builtin_cpu_supports() knows these.
static bool host_has_avx2_companions(void) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    const unsigned wanted = bit_F16C | bit_MOVBE;
    return __get_cpuid(1, &a, &b, &c, &d) && (c & wanted) == wanted &&
           __get_cpuid(0x80000001, &a, &b, &c, &d) && (c & bit_LZCNT);
}

static bool host_has_avx_vnni(void) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVXVNNI);
}

// The system must also save the tiles' state.
static bool host_has_amx(void) {
    const unsigned bf16_tiles_and_int8 = 0xdU << 22, tile_state = 3U << 17;
    unsigned a = 0, b = 0, c = 0, d = 0;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
        (d & bf16_tiles_and_int8) != bf16_tiles_and_int8)
        return false;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return (a & tile_state) == tile_state;
}

static unsigned detect_extensions(void) {
    bool avx = HOST_HAS("avx");
    bool avx2 = avx && HOST_HAS("avx2") && HOST_HAS("fma") && HOST_HAS("bmi") && HOST_HAS("bmi2") &&
                host_has_avx2_companions();
    bool avx512 = avx2 && HOST_HAS("avx512f") && HOST_HAS("avx512bw") && HOST_HAS("avx512cd") &&
                  HOST_HAS("avx512dq") && HOST_HAS("avx512vl");
    bool vnni = avx512 && HOST_HAS("avx512vnni");
    bool bf16 = vnni && HOST_HAS("avx512bf16") && HOST_HAS("avx512vbmi");
    return EXTENSION_SSE2 | (avx ? EXTENSION_AVX : 0) | (avx2 ? EXTENSION_AVX2 : 0) |
           (avx2 && host_has_avx_vnni() ? EXTENSION_AVX_VNNI : 0) |
           (avx512 ? EXTENSION_AVX512 : 0) | (vnni ? EXTENSION_AVX512_VNNI : 0) |
           (bf16 ? EXTENSION_AVX512_BF16 : 0) | (bf16 && host_has_amx() ? EXTENSION_AMX : 0);
}
#elif defined(__aarch64__)
static unsigned detect_extensions(void) {
    return EXTENSION_NEON;
}
#else
static unsigned detect_extensions(void) {
    return 0;
}
#endif

// Found once, since asking the CPU is slow under a hypervisor.
static struct {
    unsigned extensions;
    const struct row *row;
    long l1_bytes, l2_bytes;
} host;

static void detect_host(void) {
    host.extensions = detect_extensions();
    for (int i = 0; i < COUNT_OF(rows); i++)
        if (host.extensions & rows[i].needs)
            host.row = &rows[i];
#ifdef _SC_LEVEL1_DCACHE_SIZE
    host.l1_bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE);
    host.l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
}

// Some systems report nothing, and some report a cache that many cores share.
static void take_host_caches(struct target *target) {
    if (host.l1_bytes >= 16L * KIB && host.l1_bytes <= 256L * KIB)
        target->l1_bytes = (int)host.l1_bytes;
    if (host.l2_bytes >= 128L * KIB && host.l2_bytes <= 4096L * KIB)
        target->l2_bytes = (int)host.l2_bytes;
}

static void take_host_instructions(struct target *target) {
    const struct target *own = &host.row->target;
    target->architecture = own->architecture;
    target->triple = own->triple;
    target->cpu = own->cpu;
    target->features = own->features;
    // oneDNN runs anywhere. Dot instructions come in one width.
    target->traits &= own->traits | TARGET_MATRIX_UNIT;
    if (target->vector_bytes != own->vector_bytes)
        target->traits &= ~(unsigned)(TARGET_BF16_DOT | TARGET_INT8_DOT);
}

const char *target_name(int index) {
    return index < COUNT_OF(rows) ? rows[index].target.name : NULL;
}

static const struct row *row_named(struct context *context, const char *name, const char *source) {
    struct text names = {0};
    for (int i = 0; i < COUNT_OF(rows); i++)
        if (strcmp(name, rows[i].target.name) == 0)
            return &rows[i];
    for (int i = 0; i < COUNT_OF(rows); i++)
        append(context, &names, ", %s", rows[i].target.name);
    return fail(context, FAILURE_INVALID, "%sunknown target '%s'; the targets are host%s", source,
                name, text_string(&names));
}

bool target_find(struct context *context, const char *name, bool to_run, struct target *target) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, detect_host);

    const char *source = name ? "" : "GRADFUSE_TARGET: ";
    if (!name)
        name = getenv("GRADFUSE_TARGET");
    bool is_host = !name || !*name || strcmp(name, "host") == 0;
    if ((is_host || to_run) && !host.row) {
        fail(context, FAILURE_UNSUPPORTED, "code can be run only on x86-64 and AArch64");
        return false;
    }
    const struct row *row = is_host ? host.row : row_named(context, name, source);
    if (!row)
        return false;

    *target = row->target;
    if (is_host || to_run)
        take_host_caches(target);
    if (to_run && !(host.extensions & row->needs))
        take_host_instructions(target);
    return true;
}
