// The CPU quota of a container.
#pragma once

// How many CPUs the process's control groups let it keep busy, rounded down but at least 1, or
// INT_MAX with no quota. `membership` is as /proc/self/cgroup, and `mount` as /sys/fs/cgroup.
int quota_cpus(const char *membership, const char *mount);
