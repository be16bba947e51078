/* The processor: its instruction sets, as far as the operating system supports them, and its caches. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    PUNA_CPU_AVX2 = 1 << 0, /* with FMA and F16C. The others imply it */
    PUNA_CPU_AVX_VNNI = 1 << 1,
    PUNA_CPU_AVX512 = 1 << 2, /* F, DQ, BW, VL and VNNI */
    PUNA_CPU_AMX = 1 << 3,    /* for bytes and BF16. Implies AVX512, and needs puna_cpu_enable */

    PUNA_CPU_NEON = 1 << 4,
    PUNA_CPU_DOTPROD = 1 << 5,
    PUNA_CPU_I8MM = 1 << 6,
};

unsigned puna_cpu_features(void);

/* Whether all of `features` may now be used. AMX takes the system's permission, which holds for the whole process. */
bool puna_cpu_enable(unsigned features);

/* Asks for a line of memory in the second-level cache. */
static inline void puna_prefetch_far(const void *address) {
#if defined(__GNUC__)
    __builtin_prefetch(address, 0, 2);
#else
    (void)address;
#endif
}

/* What CPUID and XGETBV answer; zero for what cannot be asked. */
typedef struct {
    uint32_t leaf1_ecx, leaf7_ebx, leaf7_ecx, leaf7_edx, leaf7_1_eax;
    uint32_t saved_state; /* XCR0: the registers that the system keeps for each thread */
} puna_x86_report;

unsigned puna_x86_features(puna_x86_report report);
