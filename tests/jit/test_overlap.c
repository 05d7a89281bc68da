// The overlap tests against marking every element.
#include "jit/run/overlap.h"

#include "tests/support/engine.h"

#include <stdlib.h>

enum {
    NIBBLES = 1 << 14,
    TRIALS = 30000
};

static _Alignas(8) char memory[NIBBLES / 2];

struct sample {
    struct view view;
    int64_t shape[3], strides[3];
};

static void choose(struct sample *sample, unsigned *seed) {
    static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_F32, DTYPE_BF16, DTYPE_U8, DTYPE_U4};
    enum dtype dtype = dtypes[rand_r(seed) % COUNT_OF(dtypes)];
    int offset = rand_r(seed) % 24 * ((dtype_table[dtype].bits + 7) / 8);
    sample->view = (struct view){memory + sizeof memory / 2 + offset, dtype, rand_r(seed) % 4,
                                 sample->shape, rand_r(seed) % 8 ? sample->strides : NULL};
    for (int axis = 0; axis < 3; axis++) {
        sample->shape[axis] = 1 + rand_r(seed) % 4;
        sample->strides[axis] = rand_r(seed) % 33 - 12;
    }
}

// Marks each element's nibbles with `mark`, and tells whether any had a bit of `others`.
static bool paint(const struct view *view, unsigned char *marks, int mark, int others) {
    int64_t dense[MAX_RANK], count = 1, width = dtype_table[view->dtype].bits / 4;
    const int64_t *strides = view_strides(view, dense);
    for (int axis = 0; axis < view->rank; axis++)
        count *= view->shape[axis];
    bool met = false;
    for (int64_t element = 0; element < count; element++) {
        int64_t at = 2 * ((char *)view->data - memory), rest = element;
        for (int axis = 0; axis < view->rank; rest /= view->shape[axis++])
            at += rest % view->shape[axis] * strides[axis] * width;
        for (int64_t i = at; i < at + width; i++) {
            met |= (marks[i] & others) != 0;
            marks[i] |= mark;
        }
    }
    return met;
}

static void answers_are_exact(void **state) {
    (void)state;
    unsigned seed = 1;
    int overlaps = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        struct sample a, b;
        choose(&a, &seed);
        choose(&b, &seed);
        unsigned char marks[NIBBLES] = {0};
        assert_int_equal(view_overlaps_itself(&a.view), paint(&a.view, marks, 1, 1));
        bool met = paint(&b.view, marks, 2, 1);
        assert_int_equal(views_overlap(&a.view, &b.view), met);
        overlaps += met;
    }
    assert_in_range(overlaps, TRIALS / 10, TRIALS - TRIALS / 10);
}

static void large_interleaved_slices_are_told_apart(void **state) {
    (void)state;
    // Q, K and V as slices of one [batch, length, 3, heads, depth] projection, heads first.
    const int64_t shape[] = {64, 32, 8192, 128}, row = 3 * 32 * 128;
    const int64_t strides[] = {8192 * row, 128, row, 1};
    void *base = memory;
    struct view q = {base, DTYPE_F32, 4, shape, strides}, k = q;
    assert_false(view_overlaps_itself(&q));
    k.data = (void *)((uintptr_t)base + sizeof(float) * 32 * 128);
    assert_false(views_overlap(&q, &k));
    assert_false(views_overlap(&k, &q));
    k.data = (char *)k.data - sizeof(float);
    assert_true(views_overlap(&q, &k));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(answers_are_exact),
        cmocka_unit_test(large_interleaved_slices_are_told_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
