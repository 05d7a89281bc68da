// Prints, as JSON, the most that this machine's cores can do: multiply-adds in each type that has a
// vector instruction, reads of memory, and two reads with a write. The argument is the MiB to read.
// Build it with -O2 -march=native -ffp-contract=fast -fopenmp.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

// The instructions are named, so that the compiler cannot choose others or hoist their work.
#define DOT_X86(name, sum, x) __asm__(name " %1, %1, %0" : "+v"(sum) : "v"(x))
#define DOT_ARM(name, lanes, sum, x)                                                               \
    __asm__(name " %0.4s, %1." lanes ", %1." lanes : "+w"(sum) : "w"(x))

#define ADD_F32(sum, x) ((sum) = (sum) * (x) + (x))
#if defined(__AVX512BF16__)
#define ADD_BF16(sum, x) DOT_X86("vdpbf16ps", sum, x)
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
#define ADD_BF16(sum, x) DOT_ARM("bfdot", "8h", sum, x)
#endif
#if defined(__AVX512VNNI__)
#define ADD_INT8(sum, x) DOT_X86("vpdpbusd", sum, x)
#elif defined(__AVXVNNI__)
#define ADD_INT8(sum, x) DOT_X86("%{vex%} vpdpbusd", sum, x)
#elif defined(__ARM_FEATURE_DOTPROD)
#define ADD_INT8(sum, x) DOT_ARM("sdot", "16b", sum, x)
#endif

enum {
    CHAINS = 12, // enough to hide the latency of each multiply-add
    STEPS = 1 << 21,
    STREAMS = 4, // one alone does not keep the prefetchers busy
    TRIALS = 12,
    HUGE_PAGE = 2 << 20,
};

static size_t vectors; // in each array

// Each test returns something that depends on all of its work.
#define MULTIPLY_ADD(name, ADD)                                                                    \
    static float name(vector *const *arrays) {                                                     \
        float total = 0;                                                                           \
        _Pragma("omp parallel reduction(+ : total)") {                                             \
            vector chains[CHAINS], factor = arrays[0][0];                                          \
            EACH_CHAIN(chains[i] = arrays[1][i]);                                                  \
            for (int step = 0; step < STEPS; step++)                                               \
                EACH_CHAIN(ADD(chains[i], factor));                                                \
            EACH_CHAIN(total += chains[i][0]);                                                     \
        }                                                                                          \
        return total;                                                                              \
    }
#define EACH_CHAIN(statement) _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) statement

MULTIPLY_ADD(multiply_f32, ADD_F32)
#ifdef ADD_BF16
MULTIPLY_ADD(multiply_bf16, ADD_BF16)
#endif
#ifdef ADD_INT8
MULTIPLY_ADD(multiply_int8, ADD_INT8)
#endif

static float read_memory(vector *const *arrays) {
    float total = 0;
#pragma omp parallel reduction(+ : total)
    {
        vector sums[STREAMS] = {0};
#pragma omp for schedule(static)
        for (size_t i = 0; i < vectors / STREAMS; i++) {
#pragma GCC unroll 4
            for (int stream = 0; stream < STREAMS; stream++)
                sums[stream] += arrays[0][stream * (vectors / STREAMS) + i];
        }
        for (int stream = 0; stream < STREAMS; stream++)
            total += sums[stream][0];
    }
    return total;
}

static float add_arrays(vector *const *arrays) {
#pragma omp parallel for schedule(static)
    for (size_t i = 0; i < vectors; i++)
        arrays[2][i] = arrays[0][i] + arrays[1][i];
    return arrays[2][0][0];
}

// In billions a second.
static double best_rate(float (*test)(vector *const *), vector *const *arrays, double work) {
    double best = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = omp_get_wtime();
        volatile float result = test(arrays);
        (void)result;
        double rate = work / (omp_get_wtime() - start) / 1e9;
        best = rate > best ? rate : best;
    }
    return best;
}

static vector *filled(size_t bytes, int advice) {
    vector *memory = aligned_alloc(HUGE_PAGE, bytes);
    if (!memory)
        exit(1);
    madvise(memory, bytes, advice);
#pragma omp parallel for schedule(static)
    for (size_t i = 0; i < bytes / VECTOR_BYTES; i++)
        memory[i] = (vector){0} + 0.5F;
    return memory;
}

int main(int count, char **arguments) {
    size_t bytes = (count > 1 ? strtoul(arguments[1], NULL, 10) : 128) << 20;
    vectors = bytes / VECTOR_BYTES;
    vector *small = filled(bytes, MADV_NOHUGEPAGE);
    printf("{\"small_page_bytes\": %.1f", best_rate(read_memory, &small, (double)bytes));
    free(small);

    vector *memory = filled(3 * bytes, MADV_HUGEPAGE); // as NumPy does
    vector *arrays[] = {memory, memory + vectors, memory + 2 * vectors};
    double flops = 2.0 * CHAINS * STEPS * VECTOR_BYTES / sizeof(float) * omp_get_max_threads();
    printf(", \"flops\": %.1f", best_rate(multiply_f32, arrays, flops));
#ifdef ADD_BF16
    printf(", \"bf16_ops\": %.1f", best_rate(multiply_bf16, arrays, 2 * flops));
#endif
#ifdef ADD_INT8
    printf(", \"int8_ops\": %.1f", best_rate(multiply_int8, arrays, 4 * flops));
#endif
    printf(", \"read_bytes\": %.1f", best_rate(read_memory, arrays, (double)bytes));
    printf(", \"mixed_bytes\": %.1f}\n", best_rate(add_arrays, arrays, 3.0 * (double)bytes));
    free(memory);
    return 0;
}
