/* Which instruction sets are used, given what a processor and its system report. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/processor.h"
#include "support/test.h"

enum { ALL = PUNA_CPU_AVX2 | PUNA_CPU_AVX_VNNI | PUNA_CPU_AVX512 | PUNA_CPU_AMX };

static const puna_x86_report everything = {~0u, ~0u, ~0u, ~0u, ~0u, ~0u};

TEST(registers_that_the_system_does_not_save_are_not_used) {
    puna_x86_report report = everything;
    assert_int_equal(puna_x86_features(report), ALL);
    report.saved_state = 0xe7;
    assert_int_equal(puna_x86_features(report), ALL - PUNA_CPU_AMX);
    report.saved_state = 0x60007;
    assert_int_equal(puna_x86_features(report), PUNA_CPU_AVX2 | PUNA_CPU_AVX_VNNI);
    report.saved_state = 3;
    assert_int_equal(puna_x86_features(report), 0);
}

TEST(a_level_needs_all_its_parts) {
    puna_x86_report skylake_server = everything, no_f16c = everything, no_bf16_tiles = everything;
    skylake_server.leaf7_ecx = skylake_server.leaf7_1_eax = 0;
    assert_int_equal(puna_x86_features(skylake_server), PUNA_CPU_AVX2);
    no_f16c.leaf1_ecx ^= 1 << 29;
    assert_int_equal(puna_x86_features(no_f16c), 0);
    no_bf16_tiles.leaf7_edx ^= 1 << 22;
    assert_int_equal(puna_x86_features(no_bf16_tiles), ALL - PUNA_CPU_AMX);
}

TEST(features_agree_with_the_kernel) {
    static char line[8192];
    FILE *file = fopen("/proc/cpuinfo", "r");
    if (!file) skip();
    while (fgets(line, sizeof line, file) && strncmp(line, "flags", 5) != 0) continue;
    fclose(file);
    const unsigned features = puna_cpu_features();
    assert_int_equal(!(features & PUNA_CPU_AVX2), !strstr(line, " avx2"));
    assert_int_equal(!(features & PUNA_CPU_AVX512), !strstr(line, " avx512_vnni"));
    assert_int_equal(!(features & PUNA_CPU_AMX), !strstr(line, " amx_int8") || !strstr(line, " amx_bf16"));
}

TEST(tiles_are_left_alone_if_the_system_refuses_them) {
    static char small[8192]; /* the tile registers alone take as much */
    stack_t before;
    assert_int_equal(sigaltstack(&(stack_t){.ss_sp = small, .ss_size = sizeof small}, &before), 0);
    const bool enabled = puna_cpu_enable(PUNA_CPU_AMX);
    assert_int_equal(sigaltstack(&before, NULL), 0);
    assert_false(enabled);
    assert_true(puna_cpu_enable(puna_cpu_features() & ~(unsigned)PUNA_CPU_AMX));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(registers_that_the_system_does_not_save_are_not_used),
        cmocka_unit_test(a_level_needs_all_its_parts),
        cmocka_unit_test(features_agree_with_the_kernel),
        cmocka_unit_test(tiles_are_left_alone_if_the_system_refuses_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
