// Which CPU has which instructions.
#include "codegen/target.h"

#include "codegen/target/host.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    AVX_TRAITS = TARGET_ROUNDING | TARGET_MASKED_WORDS,
    AVX2_TRAITS = AVX_TRAITS | TARGET_FMA | TARGET_F16_CONVERT | TARGET_S16_DOT,
    AVX512_TRAITS = AVX2_TRAITS | TARGET_MASKED_MEMORY,
    BF16_TRAITS = AVX512_TRAITS | TARGET_INT8_DOT | TARGET_BF16_DOT | TARGET_BIT_FIELDS,
    NEON_TRAITS = TARGET_ROUNDING | TARGET_FMA | TARGET_F16_CONVERT,
    I8MM_TRAITS = NEON_TRAITS | TARGET_DOTPROD | TARGET_I8MM | TARGET_BF16_DOT | TARGET_BF16_MATRIX,
    KIB = 1024,
};

#define X86_64 ARCHITECTURE_X86_64, "x86_64-unknown-linux-gnu"
#define AARCH64 ARCHITECTURE_AARCH64, "aarch64-unknown-linux-gnu"

// The host is the last row that it can run. After the traits come the bytes of a vector, the
// registers, the tuning, and the L2 cache.
// clang-format off
static const struct row {
    bool (*runs_here)(void);
    struct target target;
} rows[] = {
    {host_has_sse2, {"sse2", X86_64, "x86-64", "", TARGET_S16_DOT, 16, 16, &tuning_table[CPUS_SSE], 256 * KIB}},
    {host_has_avx, {"avx", X86_64, "x86-64-v2", "+avx", AVX_TRAITS, 32, 16, &tuning_table[CPUS_SSE], 256 * KIB}},
    {host_has_avx2, {"avx2", X86_64, "x86-64-v3", "", AVX2_TRAITS, 32, 16, &tuning_table[CPUS_ZEN3], 512 * KIB}},
    {host_has_avx_vnni, {"avx2-vnni", X86_64, "x86-64-v3", "+avxvnni",
                          AVX2_TRAITS | TARGET_INT8_DOT, 32, 16, &tuning_table[CPUS_ALDER_LAKE], 1024 * KIB}},
    {host_has_avx512, {"avx512", X86_64, "x86-64-v4", "",
                        AVX512_TRAITS, 64, 32, &tuning_table[CPUS_SKYLAKE], 1024 * KIB}},
    {host_has_avx512_vnni, {"avx512-vnni", X86_64, "x86-64-v4", "+avx512vnni",
                             AVX512_TRAITS | TARGET_INT8_DOT, 64, 32, &tuning_table[CPUS_SKYLAKE], 1024 * KIB}},
    {host_has_avx512_bf16, {"avx512-bf16", X86_64, "x86-64-v4", "+avx512vnni,+avx512bf16,+avx512vbmi",
                             BF16_TRAITS, 64, 32, &tuning_table[CPUS_ZEN4], 1024 * KIB}},
    {host_has_amx, {"amx", X86_64, "x86-64-v4", "+avx512vnni,+avx512bf16,+avx512vbmi,+amx-tile,+amx-int8,+amx-bf16",
                     BF16_TRAITS | TARGET_AMX, 64, 32, &tuning_table[CPUS_SAPPHIRE_RAPIDS], 2048 * KIB}},
    {host_has_neon, {"neon", AARCH64, "generic", "+neon", NEON_TRAITS, 16, 32, &tuning_table[CPUS_NEOVERSE], 1024 * KIB}},
    {host_has_dotprod, {"neon-dotprod", AARCH64, "generic", "+neon,+dotprod",
                         NEON_TRAITS | TARGET_DOTPROD, 16, 32, &tuning_table[CPUS_NEOVERSE], 1024 * KIB}},
    {host_has_i8mm, {"neon-i8mm", AARCH64, "generic", "+neon,+dotprod,+i8mm,+bf16",
                      I8MM_TRAITS, 16, 32, &tuning_table[CPUS_NEOVERSE], 1024 * KIB}},
};
// clang-format on

// Found once, since asking the CPU is slow under a hypervisor.
static struct {
    bool runs[COUNT_OF(rows)];
    long l2_bytes;
    atomic_bool refuses_amx;
} host;

static void detect_host(void) {
    for (int i = 0; i < COUNT_OF(rows); i++)
        host.runs[i] = rows[i].runs_here();
    host.l2_bytes = host_l2_bytes("/sys/devices/system/cpu");
}

static const struct row *host_row(void) {
    for (int i = COUNT_OF(rows) - 1; i >= 0; i--)
        if (host.runs[i] && !(target_has(&rows[i].target, TARGET_AMX) && host.refuses_amx))
            return &rows[i];
    return NULL;
}

static void request_amx(void) {
    host.refuses_amx = !host_request_amx();
}

bool target_request_amx(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, request_amx);
    return !host.refuses_amx;
}

// Some systems report nothing, and some report a cache that many cores share.
static void take_host_cache(struct target *target) {
    if (host.l2_bytes >= 128L * KIB && host.l2_bytes <= 4096L * KIB)
        target->l2_bytes = (int)host.l2_bytes;
}

static void take_host_instructions(struct target *target, const struct target *own) {
    target->architecture = own->architecture;
    target->triple = own->triple;
    target->cpu = own->cpu;
    target->features = own->features;
    target->traits &= own->traits;
    // Dot products come in one width.
    if (target->vector_bytes != own->vector_bytes)
        target->traits &= ~(unsigned)TARGET_DOTS;
}

const char *target_name(int index) {
    return index < COUNT_OF(rows) ? rows[index].target.name : NULL;
}

static const struct row *row_named(struct context *context, const char *name, const char *source) {
    struct text names = {0};
    for (int i = 0; i < COUNT_OF(rows); i++)
        if (strcmp(name, rows[i].target.name) == 0)
            return &rows[i];
    for (int i = 0; target_name(i); i++)
        append(context, &names, ", %s", target_name(i));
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
    const struct row *own = host_row();
    if ((is_host || to_run) && !own) {
        fail(context, FAILURE_UNSUPPORTED, "code can be run only on x86-64 and AArch64");
        return false;
    }
    const struct row *row = is_host ? own : row_named(context, name, source);
    if (!row)
        return false;

    *target = row->target;
    if (is_host || to_run)
        take_host_cache(target);
    if (to_run && (!host.runs[row - rows] || row > own))
        take_host_instructions(target, &own->target);
    return true;
}
