#include "base/topology.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/system_files.h"

/* Of the fastest core's speed. A thread's first range of work is two thirds of an even share, so about that speed
 * delays nobody. This keeps the efficient cores of Intel and AMD, and drops low-power ones and Arm's little ones. */
enum { LEAST_SPEED_PERCENT = 60 };

/* The scheduler's own rating if there is one, and else the highest frequency. Zero if neither is known. */
static uint64_t speed_of(const char *folder) {
    const uint64_t capacity = puna_system_number(folder, "cpu_capacity", "", 0);
    const uint64_t frequency = puna_system_number(folder, "cpufreq/cpuinfo_max_freq", "", 0);
    return capacity ? capacity : frequency;
}

int puna_useful_cores(const char *root, const puna_processors *allowed) {
    uint64_t speeds[PUNA_MAX_PROCESSORS], fastest = 0; /* by a core's first processor */
    puna_processors cores = {0};
    for (size_t cpu = 0; cpu < PUNA_MAX_PROCESSORS; cpu++) {
        if (!allowed->has[cpu]) continue;
        char folder[PUNA_SYSTEM_LINE];
        snprintf(folder, sizeof folder, "%s/sys/devices/system/cpu/cpu%zu", root, cpu);
        const uint64_t first_sibling = puna_system_number(folder, "topology/thread_siblings_list", "", cpu);
        const size_t core = (size_t)PUNA_MIN(first_sibling, cpu);
        cores.has[core] = true;
        speeds[core] = speed_of(folder);
        fastest = PUNA_MAX(fastest, speeds[core]);
    }
    int useful = 0;
    for (size_t core = 0; core < PUNA_MAX_PROCESSORS; core++)
        useful += cores.has[core] && (!speeds[core] || speeds[core] * 100 >= fastest * LEAST_SPEED_PERCENT);
    return useful;
}

/* The file holds a list such as "0-3,8,10-11". */
static puna_processors read_list(const char *folder, const char *name) {
    puna_processors list = {0};
    char text[PUNA_SYSTEM_LINE];
    if (!puna_system_line(folder, name, "", text)) return list;
    for (char *at = text; *at >= '0' && *at <= '9'; at += *at == ',') {
        const unsigned long first = strtoul(at, &at, 10), last = *at == '-' ? strtoul(at + 1, &at, 10) : first;
        for (unsigned long i = first; i <= last && i < PUNA_MAX_PROCESSORS; i++) list.has[i] = true;
    }
    return list;
}

uint64_t puna_near_nodes(const char *root, const puna_processors *allowed) {
    char folder[PUNA_SYSTEM_LINE];
    snprintf(folder, sizeof folder, "%s/sys/devices/system/node", root);
    const puna_processors with_memory = read_list(folder, "has_memory");
    uint64_t nodes = 0;
    for (int node = 0; node < 64; node++) {
        if (!with_memory.has[node]) continue;
        char name[32];
        snprintf(name, sizeof name, "node%d/cpulist", node);
        const puna_processors own = read_list(folder, name);
        for (size_t cpu = 0; cpu < PUNA_MAX_PROCESSORS; cpu++)
            if (own.has[cpu] && allowed->has[cpu]) nodes |= (uint64_t)1 << node;
    }
    return nodes;
}
