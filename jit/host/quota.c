#include "jit/host/quota.h"

#include "jit/host/process.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The number at `position` in a group's file, or 0. No quota is spelled "max" or -1.
static long long read_setting(const char *group, const char *name, int position) {
    char path[PATH_MAX + 32], text[64];
    (void)snprintf(path, sizeof path, "%s/%s", group, name);
    if (!process_read_file(path, text, sizeof text))
        return 0;
    const char *field = position == 0 ? text : strchr(text, ' ');
    return field ? strtoll(field, NULL, 10) : 0;
}

static int group_cpus(const char *group, bool unified) {
    long long quota = read_setting(group, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    long long period = read_setting(group, unified ? "cpu.max" : "cpu.cfs_period_us", unified);
    if (quota <= 0 || period <= 0 || quota / period >= INT_MAX)
        return INT_MAX;
    return quota < period ? 1 : (int)(quota / period);
}

// Every ancestor limits a group. Inside a container, only the last ones tried exist.
static int lineage_cpus(const char *mount, const char *path, bool unified) {
    char group[PATH_MAX];
    (void)snprintf(group, sizeof group, "%s%s%s", mount, unified ? "" : "/cpu", path);
    int cpus = INT_MAX;
    for (;;) {
        int allowed = group_cpus(group, unified);
        cpus = allowed < cpus ? allowed : cpus;
        char *slash = strrchr(group, '/');
        if (!slash || (size_t)(slash - group) < strlen(mount))
            return cpus;
        *slash = '\0';
    }
}

static bool lists_cpu(char *controllers) {
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

int quota_cpus(const char *membership, const char *mount) {
    char text[8192];
    if (!process_read_file(membership, text, sizeof text))
        return INT_MAX;
    int cpus = INT_MAX;
    // Each line is "number:controllers:path", with no controllers for the unified hierarchy.
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (!line)
            continue;
        bool unified = *controllers == '\0';
        int allowed = unified || lists_cpu(controllers) ? lineage_cpus(mount, line, unified) : cpus;
        cpus = allowed < cpus ? allowed : cpus;
    }
    return cpus;
}
