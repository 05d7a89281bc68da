// The CPU's floating-point control register.
//
// Kernels are compiled and run in a mode of their own, whatever the host has set on each thread.
// Otherwise a result would depend on which thread took the task, and a folded constant on which
// caller filled the cache.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

// MXCSR also holds the exception flags, which are no part of the mode.
enum {
    FLOAT_MODE_PLAIN = 0x1F80,
    FLOAT_MODE_FLUSH = 0x8040,
    FLOAT_MODE_FLAGS = 0x3F
};

static inline uint64_t float_mode(void) {
    return _mm_getcsr();
}

static inline void float_mode_set(uint64_t mode) {
    _mm_setcsr((unsigned)mode);
}

#elif defined(__aarch64__)

enum {
    FLOAT_MODE_PLAIN = 0,
    FLOAT_MODE_FLUSH = 1 << 24,
    FLOAT_MODE_FLAGS = 0
};

static inline uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void float_mode_set(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else
#error "gradfuse runs on x86-64 and AArch64"
#endif

// Writing the register stalls the CPU, so it is written only to change the mode.
static inline void float_mode_change(uint64_t *current, uint64_t wanted) {
    if ((*current ^ wanted) & ~(uint64_t)FLOAT_MODE_FLAGS) {
        float_mode_set(wanted);
        *current = wanted;
    }
}

static inline uint64_t float_mode_for(bool flushes_denormals) {
    return FLOAT_MODE_PLAIN | (flushes_denormals ? FLOAT_MODE_FLUSH : 0);
}
