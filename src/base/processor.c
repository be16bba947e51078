#define _GNU_SOURCE
#include "base/processor.h"

#include <stdatomic.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

enum {
    LEAF1_FMA = 1 << 12,
    LEAF1_OSXSAVE = 1 << 27,
    LEAF1_AVX = 1 << 28,
    LEAF1_F16C = 1 << 29,
    LEAF7_AVX2 = 1 << 5,
    LEAF7_AVX512_VNNI = 1 << 11,
    LEAF7_AMX = 1 << 24 | 1 << 25 | 1 << 22, /* tiles, and their products of bytes and of BF16 */
    LEAF7_1_AVX_VNNI = 1 << 4,
    STATE_AVX = 3 << 1,
    STATE_AVX512 = 7 << 5,
    STATE_AMX = 3 << 17,
};
#define LEAF7_AVX512 (1u << 16 | 1u << 17 | 1u << 30 | 1u << 31) /* F, DQ, BW and VL */

static bool has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

unsigned puna_x86_features(puna_x86_report report) {
    if (!has_all(report.leaf1_ecx, LEAF1_FMA | LEAF1_AVX | LEAF1_F16C) || !has_all(report.leaf7_ebx, LEAF7_AVX2) ||
        !has_all(report.saved_state, STATE_AVX))
        return 0;
    const bool avx512 = has_all(report.leaf7_ebx, LEAF7_AVX512) && has_all(report.leaf7_ecx, LEAF7_AVX512_VNNI) &&
                        has_all(report.saved_state, STATE_AVX512);
    const bool amx = avx512 && has_all(report.leaf7_edx, LEAF7_AMX) && has_all(report.saved_state, STATE_AMX);
    return PUNA_CPU_AVX2 | (has_all(report.leaf7_1_eax, LEAF7_1_AVX_VNNI) ? PUNA_CPU_AVX_VNNI : 0u) |
           (avx512 ? PUNA_CPU_AVX512 : 0u) | (amx ? PUNA_CPU_AMX : 0u);
}

static puna_x86_report ask_processor(void) {
    puna_x86_report report = {0};
#if defined(__x86_64__)
    unsigned last_subleaf = 0, unused[3];
    __get_cpuid(1, &unused[0], &unused[1], &report.leaf1_ecx, &unused[2]);
    __get_cpuid_count(7, 0, &last_subleaf, &report.leaf7_ebx, &report.leaf7_ecx, &report.leaf7_edx);
    if (last_subleaf >= 1) __get_cpuid_count(7, 1, &report.leaf7_1_eax, &unused[0], &unused[1], &unused[2]);
    if (report.leaf1_ecx & LEAF1_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(report.saved_state) : "c"(0) : "edx");
#endif
    return report;
}

#if defined(__aarch64__) && defined(__APPLE__)
static bool system_has(const char *name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value;
}
#endif

/* Only the system may read the processor's feature registers. It reports what all the cores have. */
static unsigned arm_features(void) {
#if defined(__aarch64__) && defined(__linux__)
    enum { ASIMDDP = 1 << 20, I8MM = 1 << 13 }; /* older C libraries lack their names */
    return PUNA_CPU_NEON | (getauxval(AT_HWCAP) & ASIMDDP ? PUNA_CPU_DOTPROD : 0u) |
           (getauxval(AT_HWCAP2) & I8MM ? PUNA_CPU_I8MM : 0u);
#elif defined(__aarch64__) && defined(__APPLE__)
    return PUNA_CPU_NEON | (system_has("hw.optional.arm.FEAT_DotProd") ? PUNA_CPU_DOTPROD : 0u) |
           (system_has("hw.optional.arm.FEAT_I8MM") ? PUNA_CPU_I8MM : 0u);
#elif defined(__aarch64__)
    return PUNA_CPU_NEON;
#else
    return 0;
#endif
}

unsigned puna_cpu_features(void) {
    enum { KNOWN = 1 << 30 };
    static atomic_uint remembered; /* CPUID takes microseconds in a virtual machine */
    unsigned features = atomic_load_explicit(&remembered, memory_order_relaxed);
    if (!features) remembered = features = KNOWN | puna_x86_features(ask_processor()) | arm_features();
    return features - KNOWN;
}

/* Linux refuses if, for one, a thread has a signal stack too small for the tile registers. */
static bool permit_tiles(void) {
#if defined(__linux__) && defined(__x86_64__)
    enum { REQUEST_STATE_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_STATE_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}

bool puna_cpu_enable(unsigned features) {
    return has_all(puna_cpu_features(), features) && (!(features & PUNA_CPU_AMX) || permit_tiles());
}
