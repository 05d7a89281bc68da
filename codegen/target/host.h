// This machine's cache, and which instructions it runs. Each test of instructions includes those
// that they build on.
#pragma once

#include <stdbool.h>
#include <sys/auxv.h>

#ifdef __x86_64__
#include <cpuid.h>
#define X86_HAS(feature) (__builtin_cpu_supports(feature) != 0)
#else
#define X86_HAS(feature) false
#endif

// The L2 cache of the first core, so that the answer is the same on every kind of core that asks.
// `cpus` is Linux's folder of them. 0 or less if it is not known.
long host_l2_bytes(const char *cpus);

enum cpuid_register {
    CPUID_A,
    CPUID_B,
    CPUID_C,
    CPUID_D,
};

// For the features that not every compiler's __builtin_cpu_supports() knows.
static inline bool cpuid_has(unsigned leaf, unsigned subleaf, enum cpuid_register which,
                             unsigned bits) {
    unsigned words[4] = {leaf, subleaf};
#ifdef __x86_64__
    if (!__get_cpuid_count(leaf, subleaf, &words[CPUID_A], &words[CPUID_B], &words[CPUID_C],
                           &words[CPUID_D]))
        return false;
#endif
    return X86_HAS("sse2") && (words[which] & bits) == bits;
}

static inline bool host_has_sse2(void) {
    return X86_HAS("sse2");
}

static inline bool host_has_avx(void) {
    return X86_HAS("avx");
}

static inline bool host_has_avx2(void) {
    const unsigned f16c_and_movbe = (1U << 29) | (1U << 22), lzcnt = 1U << 5;
    return host_has_avx() && X86_HAS("avx2") && X86_HAS("fma") && X86_HAS("bmi") &&
           X86_HAS("bmi2") && cpuid_has(1, 0, CPUID_C, f16c_and_movbe) &&
           cpuid_has(0x80000001, 0, CPUID_C, lzcnt);
}

static inline bool host_has_avx_vnni(void) {
    return host_has_avx2() && cpuid_has(7, 1, CPUID_A, 1U << 4);
}

static inline bool host_has_avx512(void) {
    return host_has_avx2() && X86_HAS("avx512f") && X86_HAS("avx512bw") && X86_HAS("avx512cd") &&
           X86_HAS("avx512dq") && X86_HAS("avx512vl");
}

static inline bool host_has_avx512_vnni(void) {
    return host_has_avx512() && X86_HAS("avx512vnni");
}

static inline bool host_has_avx512_bf16(void) {
    return host_has_avx512_vnni() && X86_HAS("avx512bf16") && X86_HAS("avx512vbmi");
}

bool host_has_amx(void);
// Asks Linux to let the whole process use it.
bool host_request_amx(void);

static inline bool host_has_neon(void) {
#ifdef __aarch64__
    return true;
#else
    return false;
#endif
}

// Older C libraries have no names for these bits.
static inline bool host_has_dotprod(void) {
    const unsigned long asimddp = 1UL << 20;
    return host_has_neon() && (getauxval(AT_HWCAP) & asimddp) != 0;
}

static inline bool host_has_i8mm(void) {
    const unsigned long i8mm_and_bf16 = 3UL << 13;
    return host_has_dotprod() && (getauxval(AT_HWCAP2) & i8mm_and_bf16) == i8mm_and_bf16;
}
