#include "jit/host/quota.h"

#include "codegen/target/host.h"
#include "tests/support/engine.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

static void put(const char *folder, const char *name, const char *text) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    for (int i = (int)strlen(folder) + 1; i < length; i++) {
        if (path[i] != '/')
            continue;
        path[i] = '\0';
        mkdir(path, S_IRWXU);
        path[i] = '/';
    }
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int cpus_of(const char *folder, const char *membership) {
    char path[PATH_MAX];
    put(folder, "membership", membership);
    (void)snprintf(path, sizeof path, "%s/membership", folder);
    return quota_cpus(path, folder);
}

static void the_tightest_ancestor_counts(void **state) {
    put(*state, "pod/job/cpu.max", "max 100000\n");
    assert_int_equal(cpus_of(*state, "0::/pod/job\n"), INT_MAX);
    put(*state, "pod/cpu.max", "350000 100000\n");
    assert_int_equal(cpus_of(*state, "0::/pod/job\n"), 3);
    put(*state, "pod/job/cpu.max", "20000 100000\n");
    assert_int_equal(cpus_of(*state, "0::/pod/job\n"), 1);
}

static void a_container_sees_its_group_as_the_root(void **state) {
    put(*state, "cpu.max", "200000 100000\n");
    assert_int_equal(cpus_of(*state, "0::/\n"), 2);
    assert_int_equal(cpus_of(*state, "0::/known/only/outside\n"), 2);
}

static void the_older_hierarchy_is_read(void **state) {
    const char *membership = "5:cpuset:/other\n4:cpu,cpuacct:/job\n0::/\n";
    put(*state, "cpu/job/cpu.cfs_period_us", "50000\n");
    put(*state, "cpu/job/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(cpus_of(*state, membership), INT_MAX);
    put(*state, "cpu/job/cpu.cfs_quota_us", "200000\n");
    assert_int_equal(cpus_of(*state, membership), 4);
    assert_int_equal(cpus_of(*state, "5:cpuset:/job\nnonsense"), INT_MAX);
}

static void the_cache_is_the_first_cores(void **state) {
    static const char *const files[][2] = {
        {"cpu0/cache/index0/level", "1\n"},    {"cpu0/cache/index0/size", "48K\n"},
        {"cpu0/cache/index1/level", "1\n"},    {"cpu0/cache/index2/level", "2\n"},
        {"cpu0/cache/index2/size", "1280K\n"}, {"cpu1/cache/index2/size", "4096K\n"},
    };
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        put(*state, files[i][0], files[i][1]);
    assert_int_equal(host_l2_bytes(*state), 1280 * 1024);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(the_tightest_ancestor_counts),
        IN_FOLDER(the_cache_is_the_first_cores),
        IN_FOLDER(a_container_sees_its_group_as_the_root),
        IN_FOLDER(the_older_hierarchy_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
