#include "base/disk.h"
#include "base/system.h"
#include "support/scratch.h"
#include "support/test.h"

static void put(const char *path, const char *text) {
    puna_error err;
    assert_ok(puna_disk_save(path, puna_str_of(text), &err));
}

static void assert_limits(const char *root, uint64_t cores, uint64_t memory, uint64_t free_memory) {
    const puna_cgroup_limits limits = puna_cgroup_read(root);
    assert_int_equal(limits.cores, cores);
    assert_int_equal(limits.memory, memory);
    assert_int_equal(limits.free_memory, free_memory);
}

TEST(version_2_takes_the_tightest_parent) {
    put("v2/proc/self/cgroup", "0::/user/job\n");
    put("v2/sys/fs/cgroup/user/job/memory.max", "max\n");
    put("v2/sys/fs/cgroup/user/job/cpu.max", "250000 100000\n");
    put("v2/sys/fs/cgroup/user/memory.max", "5000\n");
    put("v2/sys/fs/cgroup/user/memory.stat", "anon 1000\nfile 3000\n");
    put("v2/sys/fs/cgroup/user/cpu.max", "max 100000\n");
    assert_limits("v2", 3, 5000, 4000);
}

TEST(version_1_finds_a_job_on_a_host) {
    put("job/proc/self/cgroup", "4:memory:/slurm/job\n2:cpu,cpuacct:/other\n0::/\n");
    put("job/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put("job/sys/fs/cgroup/memory/slurm/job/memory.limit_in_bytes", "7000\n");
    put("job/sys/fs/cgroup/memory/slurm/job/memory.stat", "rss 5\ntotal_rss_huge 9\ntotal_rss 500\n");
    put("job/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    put("job/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put("job/sys/fs/cgroup/cpu,cpuacct/other/cpu.cfs_quota_us", "200000\n");
    put("job/sys/fs/cgroup/cpu,cpuacct/other/cpu.cfs_period_us", "100000\n");
    assert_limits("job", 2, 7000, 6500);
}

TEST(a_container_sees_its_group_at_the_top) {
    put("box/proc/self/cgroup", "4:memory:/docker/abc\n");
    put("box/sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n");
    assert_limits("box", UINT64_MAX, 3000, 3000);
    assert_limits("absent", UINT64_MAX, UINT64_MAX, UINT64_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_2_takes_the_tightest_parent),
        cmocka_unit_test(version_1_finds_a_job_on_a_host),
        cmocka_unit_test(a_container_sees_its_group_at_the_top),
    };
    return cmocka_run_group_tests(tests, test_enter_scratch, test_leave_scratch);
}
