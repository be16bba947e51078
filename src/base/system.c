#define _GNU_SOURCE
#include "base/system.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>
#if defined(__linux__)
#include <sys/syscall.h>
#elif defined(__APPLE__)
#include <mach/mach.h>
#include <sys/sysctl.h>
#endif

#include "base/alloc.h"
#include "base/system_files.h"
#include "base/thread.h"
#include "base/topology.h"

int64_t puna_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

uint64_t puna_random_seed(void) {
    uint64_t seed;
    return getentropy(&seed, sizeof seed) == 0 ? seed : (uint64_t)puna_now_ns();
}

const char *puna_environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

enum { LINE = PUNA_SYSTEM_LINE };

static void limit_cores(puna_cgroup_limits *limits, uint64_t quota, uint64_t period) {
    if (quota && period) limits->cores = PUNA_MIN(limits->cores, PUNA_CEIL_DIV(quota, period));
}

static void limit_memory(puna_cgroup_limits *limits, uint64_t most, uint64_t held) {
    limits->memory = PUNA_MIN(limits->memory, most);
    limits->free_memory = PUNA_MIN(limits->free_memory, most - PUNA_MIN(held, most));
}

/* A group has the files of one version. */
static void limit_by_group(puna_cgroup_limits *limits, const char *folder) {
    char quota[LINE];
    if (puna_system_line(folder, "cpu.max", "", quota) && strchr(quota, ' '))
        limit_cores(limits, strtoull(quota, NULL, 10), strtoull(strchr(quota, ' '), NULL, 10));
    limit_memory(limits, puna_system_number(folder, "memory.max", "", UINT64_MAX),
                 puna_system_number(folder, "memory.stat", "anon ", 0));

    limit_cores(limits, puna_system_number(folder, "cpu.cfs_quota_us", "", 0),
                puna_system_number(folder, "cpu.cfs_period_us", "", 0));
    limit_memory(limits, puna_system_number(folder, "memory.limit_in_bytes", "", UINT64_MAX),
                 puna_system_number(folder, "memory.stat", "total_rss ", 0));
}

/* A line is "ID:CONTROLLERS:PATH". Version 1 mounts a tree under its controllers' names, and version 2 names none. A
 * container may see its own group at the top of the tree, and no folder for the path. */
static void limit_by_line(puna_cgroup_limits *limits, const char *root, char *line) {
    char *controllers = strchr(line, ':'), *path = controllers ? strchr(controllers + 1, ':') : NULL;
    if (!path) return;
    *path++ = '\0';
    path[strcspn(path, "\n")] = '\0';
    for (char *slash = path + strlen(path); slash; slash = strrchr(path, '/')) {
        *slash = '\0';
        char folder[LINE];
        if (snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers + 1, path) < LINE)
            limit_by_group(limits, folder);
    }
}

puna_cgroup_limits puna_cgroup_read(const char *root) {
    puna_cgroup_limits limits = {UINT64_MAX, UINT64_MAX, UINT64_MAX};
    char line[LINE];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(line, "re");
    if (!groups) return limits;
    while (fgets(line, sizeof line, groups)) limit_by_line(&limits, root, line);
    fclose(groups);
    return limits;
}

#if defined(__linux__)
static bool find_allowed(puna_processors *allowed) {
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set) != 0) return false;
    for (size_t cpu = 0; cpu < PUNA_MAX_PROCESSORS; cpu++) allowed->has[cpu] = CPU_ISSET(cpu, &set);
    return true;
}
#endif

static uint64_t count_cores(void) {
#if defined(__linux__)
    puna_processors allowed;
    if (find_allowed(&allowed)) return (uint64_t)puna_useful_cores("", &allowed);
#elif defined(__APPLE__)
    /* The first name counts the fast cores of Apple's own processors. */
    static const char *const names[] = {"hw.perflevel0.physicalcpu", "hw.physicalcpu"};
    int cores;
    for (size_t i = 0; i < PUNA_COUNT(names); i++)
        if (sysctlbyname(names[i], &cores, &(size_t){sizeof cores}, NULL, 0) == 0) return (uint64_t)cores;
#endif
    return (uint64_t)sysconf(_SC_NPROCESSORS_ONLN);
}

int puna_default_threads(void) {
    const uint64_t present = count_cores(), allowed = puna_cgroup_read("").cores;
    const uint64_t cores = PUNA_MIN(present, allowed);
    return (int)PUNA_MAX(1, PUNA_MIN(cores, PUNA_MAX_THREADS));
}

void puna_cpu_name(char *name, size_t capacity) {
    char rest[LINE];
#if defined(__APPLE__)
    const bool found = sysctlbyname("machdep.cpu.brand_string", rest, &(size_t){sizeof rest}, NULL, 0) == 0;
#else
    const bool found = puna_system_line("/proc", "cpuinfo", "model name", rest);
#endif
    snprintf(name, capacity, "%s", found ? rest + strspn(rest, " \t:") : "CPU");
}

static uint64_t available_memory(uint64_t total) {
#if defined(__APPLE__)
    vm_statistics64_data_t pages;
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    if (host_statistics64(mach_host_self(), HOST_VM_INFO64, (host_info64_t)&pages, &count) != KERN_SUCCESS)
        return total;
    const uint64_t held = (uint64_t)pages.internal_page_count + pages.wire_count + pages.compressor_page_count;
    return total - PUNA_MIN(held * vm_kernel_page_size, total);
#else
    return puna_system_number("/proc", "meminfo", "MemAvailable:", total / 1024) * 1024;
#endif
}

puna_memory puna_host_memory(void) {
    const uint64_t total = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    const uint64_t available = available_memory(total);
    const puna_cgroup_limits limits = puna_cgroup_read("");
    return (puna_memory){PUNA_MIN(total, limits.memory), PUNA_MIN(available, limits.free_memory)};
}

void *puna_pages_alloc(size_t bytes, bool prefer_huge) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *pages = mmap(NULL, PUNA_MAX(bytes, 1), PROT_READ | PROT_WRITE, flags, -1, 0);
    if (pages == MAP_FAILED) return NULL;
#if defined(MADV_HUGEPAGE)
    madvise(pages, bytes, prefer_huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#else
    (void)prefer_huge;
#endif
    return pages;
}

uint64_t puna_memory_nodes(void) {
#if defined(__linux__)
    puna_processors allowed;
    int policy = 0; /* anything else was chosen by the user, as with numactl */
    if (syscall(SYS_get_mempolicy, &policy, NULL, 0L, NULL, 0L) == 0 && policy == 0 && find_allowed(&allowed))
        return puna_near_nodes("", &allowed);
#endif
    return 0;
}

void puna_pages_interleave(void *pages, size_t bytes, uint64_t nodes) {
#if defined(__linux__)
    enum { INTERLEAVE = 3 };
    /* The kernel reads one bit fewer than it is told. If it refuses, pages go to the node that touches them first. */
    if (nodes) syscall(SYS_mbind, pages, bytes, (long)INTERLEAVE, &nodes, 8 * sizeof nodes + 1, 0L);
#else
    (void)pages, (void)bytes, (void)nodes;
#endif
}

void puna_pages_free(void *pages, size_t bytes) {
    if (pages) munmap(pages, PUNA_MAX(bytes, 1));
}

puna_status puna_lock_memory(puna_error *err) {
#ifdef MCL_ONFAULT
    if (mlockall(MCL_CURRENT | MCL_ONFAULT) == 0) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_MEMORY, "cannot lock the model in RAM: %s; 'ulimit -l unlimited' allows it",
                     strerror(errno));
#else
    return puna_fail(err, PUNA_ERR_UNSUPPORTED, "locking the model in RAM is not implemented on this system");
#endif
}
