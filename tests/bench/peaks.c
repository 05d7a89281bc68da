// Prints, as JSON, the most that this machine's cores can do: f32 multiply-adds, reads of memory,
// and two reads with a write. Build it with -O2 -march=native -ffp-contract=fast -fopenmp.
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

enum {
    CHAINS = 12, // enough to hide the latency of each multiply-add
    STEPS = 1 << 22,
    STREAMS = 4, // one alone does not keep the prefetchers busy
    BYTES = 128 << 20,
    VECTORS = BYTES / VECTOR_BYTES,
    TRIALS = 12,
    HUGE_PAGE = 2 << 20,
};

// Each test returns something that depends on all of its work.
static float multiply_add(vector *const *arrays) {
    float total = 0;
#pragma omp parallel reduction(+ : total)
    {
        vector chains[CHAINS], factor = arrays[0][0];
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            chains[i] = arrays[1][i];
        for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
            for (int i = 0; i < CHAINS; i++)
                chains[i] = chains[i] * factor + factor;
        }
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            total += chains[i][0];
    }
    return total;
}

static float read_memory(vector *const *arrays) {
    float total = 0;
#pragma omp parallel reduction(+ : total)
    {
        vector sums[STREAMS] = {0};
#pragma omp for schedule(static)
        for (int i = 0; i < VECTORS / STREAMS; i++) {
#pragma GCC unroll 4
            for (int stream = 0; stream < STREAMS; stream++)
                sums[stream] += arrays[0][stream * (VECTORS / STREAMS) + i];
        }
        for (int stream = 0; stream < STREAMS; stream++)
            total += sums[stream][0];
    }
    return total;
}

static float add_arrays(vector *const *arrays) {
#pragma omp parallel for schedule(static)
    for (int i = 0; i < VECTORS; i++)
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

int main(void) {
    vector *memory = aligned_alloc(HUGE_PAGE, 3 * (size_t)BYTES);
    if (!memory)
        return 1;
    madvise(memory, 3 * (size_t)BYTES, MADV_HUGEPAGE); // as NumPy does
    for (int i = 0; i < 3 * VECTORS; i++)
        memory[i] = (vector){0} + 0.5F;
    vector *arrays[] = {memory, memory + VECTORS, memory + 2 * (size_t)VECTORS};
    double flops = 2.0 * CHAINS * STEPS * VECTOR_BYTES / sizeof(float) * omp_get_max_threads();
    printf("{\"flops\": %.1f, \"read_bytes\": %.1f, \"mixed_bytes\": %.1f}\n",
           best_rate(multiply_add, arrays, flops), best_rate(read_memory, arrays, BYTES),
           best_rate(add_arrays, arrays, 3.0 * BYTES));
    free(memory);
    return 0;
}
