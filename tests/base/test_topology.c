#include <stdio.h>

#include "base/disk.h"
#include "base/topology.h"
#include "support/scratch.h"
#include "support/test.h"

static void put(const char *root, const char *place, const char *text) {
    puna_error err;
    char path[256];
    snprintf(path, sizeof path, "%s/sys/devices/system/%s", root, place);
    assert_ok(puna_disk_save(path, puna_str_of(text), &err));
}

static void describe(const char *root, int first, int last, const char *name, const char *text) {
    for (int cpu = first; cpu <= last; cpu++) {
        char place[128];
        snprintf(place, sizeof place, "cpu/cpu%d/%s", cpu, name);
        put(root, place, text);
    }
}

static const puna_processors *from(int first, int last) {
    static puna_processors set;
    for (int cpu = 0; cpu < PUNA_MAX_PROCESSORS; cpu++) set.has[cpu] = cpu >= first && cpu <= last;
    return &set;
}

static const char siblings[] = "topology/thread_siblings_list", frequency[] = "cpufreq/cpuinfo_max_freq";

TEST(siblings_count_once) {
    for (int cpu = 0; cpu < 4; cpu++) describe("smt", cpu, cpu, siblings, cpu % 2 ? "1,3\n" : "0,2\n");
    assert_int_equal(puna_useful_cores("smt", from(0, 3)), 2);
    assert_int_equal(puna_useful_cores("smt", from(2, 3)), 2);
    assert_int_equal(puna_useful_cores("smt", from(3, 3)), 1);
    assert_int_equal(puna_useful_cores("absent", from(0, PUNA_MAX_PROCESSORS - 1)), PUNA_MAX_PROCESSORS);
}

TEST(efficient_cores_count_and_low_power_ones_do_not) {
    describe("laptop", 0, 1, siblings, "0-1\n");
    describe("laptop", 2, 3, siblings, "2-3\n");
    describe("laptop", 0, 3, frequency, "4800000\n");
    describe("laptop", 4, 11, frequency, "3800000\n");
    describe("laptop", 12, 13, frequency, "2100000\n");
    assert_int_equal(puna_useful_cores("laptop", from(0, 13)), 10);
    assert_int_equal(puna_useful_cores("laptop", from(12, 13)), 2);
    assert_int_equal(puna_useful_cores("laptop", from(0, 14)), 11); /* one of unknown speed */
}

TEST(capacity_counts_before_frequency) {
    describe("board", 0, 3, frequency, "1800000\n");
    describe("board", 4, 7, frequency, "2400000\n");
    describe("board", 0, 3, "cpu_capacity", "414\n");
    describe("board", 4, 7, "cpu_capacity", "1024\n");
    assert_int_equal(puna_useful_cores("board", from(0, 7)), 4);
}

TEST(nodes_need_memory_and_an_allowed_processor) {
    put("server", "node/has_memory", "0,2-3\n");
    put("server", "node/node0/cpulist", "0-3,12-15\n");
    put("server", "node/node1/cpulist", "4-7\n");
    put("server", "node/node2/cpulist", "8,9,10-11,1000-99999999999999999999\n");
    put("server", "node/node3/cpulist", "\n");
    assert_int_equal(puna_near_nodes("server", from(0, 15)), 1 | 4);
    assert_int_equal(puna_near_nodes("server", from(4, 11)), 4);
    assert_int_equal(puna_near_nodes("server", from(15, 15)), 1);
    assert_int_equal(puna_near_nodes("absent", from(0, 15)), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(siblings_count_once),
        cmocka_unit_test(efficient_cores_count_and_low_power_ones_do_not),
        cmocka_unit_test(capacity_counts_before_frequency),
        cmocka_unit_test(nodes_need_memory_and_an_allowed_processor),
    };
    return cmocka_run_group_tests(tests, test_enter_scratch, test_leave_scratch);
}
