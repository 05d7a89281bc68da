// A host that has AMX, and whose system refuses it.
#include "codegen/target.h"
#include "codegen/target/host.h"
#include "tests/support/trial.h"

#include <stdarg.h>

#include <cmocka.h>

static int requests;

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names
bool __wrap_host_has_amx(void) {
    return true;
}

bool __wrap_host_request_amx(void) {
    requests++;
    return false;
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)

// Gives the host's target afterwards.
static const char *multiply(const char *dtype, const char *name) {
    struct context context = {0};
    struct text report = {0};
    struct target host;
    struct trial trial = {
        &context,
        formatted(&context, "gradfuse 1\ninput x: %s[40, 40]\noutput y = matmul(x, x)", dtype),
        .target = name, .threads = 1};
    PUSH(&context, trial.tolerances, (struct tolerance){0, 0});
    assert_int_equal(trial_run(&trial, &report), VERDICT_PASSED);
    assert_true(target_find(&context, "host", true, &host));
    context_release(&context);
    return host.name;
}

static void test_a_refusal_falls_back(void **state) {
    (void)state;
    if (!host_has_avx512_bf16())
        skip();
    assert_string_equal(multiply("f32", "host"), "amx");
    assert_string_equal(multiply("bf16", "avx512-bf16"), "amx");
    assert_int_equal(requests, 0);
    assert_string_equal(multiply("bf16", "host"), "avx512-bf16");
    assert_string_equal(multiply("s8", "amx"), "avx512-bf16");
    assert_int_equal(requests, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_a_refusal_falls_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
