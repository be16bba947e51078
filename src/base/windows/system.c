#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/thread.h"
#include "base/windows/common.h"

#include <bcrypt.h>

int64_t puna_now_ns(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return ticks.QuadPart / rate.QuadPart * 1000000000 + ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
}

uint64_t puna_random_seed(void) {
    uint64_t seed;
    const NTSTATUS status = BCryptGenRandom(NULL, (PUCHAR)&seed, sizeof seed, BCRYPT_USE_SYSTEM_PREFERRED_RNG);
    return BCRYPT_SUCCESS(status) ? seed : (uint64_t)puna_now_ns();
}

/* Python, and so Hugging Face's tools, take the profile for the home folder. */
const char *puna_environment(const char *name) {
    const char *value = getenv(strcmp(name, "HOME") == 0 ? "USERPROFILE" : name);
    return value && *value ? value : NULL;
}

/* Only the processor group that the process started in counts, which has at most 64 threads. */
int puna_default_threads(void) {
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION parts[512];
    DWORD size = sizeof parts;
    DWORD_PTR allowed, present;
    if (!GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) || !allowed) allowed = ~(DWORD_PTR)0;
    if (!GetLogicalProcessorInformation(parts, &size)) return 1;
    int cores = 0;
    for (size_t i = 0; i < size / sizeof *parts; i++)
        cores += parts[i].Relationship == RelationProcessorCore && parts[i].ProcessorMask & allowed;
    return PUNA_MAX(cores, 1);
}

void puna_cpu_name(char *name, size_t capacity) {
    char text[256];
    DWORD size = sizeof text;
    const bool found = RegGetValueA(HKEY_LOCAL_MACHINE, "HARDWARE\\DESCRIPTION\\System\\CentralProcessor\\0",
                                    "ProcessorNameString", RRF_RT_REG_SZ, NULL, text, &size) == ERROR_SUCCESS;
    size_t length = found ? strlen(text) : 0;
    while (length && text[length - 1] == ' ') text[--length] = '\0';
    snprintf(name, capacity, "%s", length ? text + strspn(text, " ") : "CPU");
}

puna_memory puna_host_memory(void) {
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    GlobalMemoryStatusEx(&memory);
    return (puna_memory){memory.ullTotalPhys, PUNA_MIN(memory.ullAvailPhys, memory.ullAvailPageFile)};
}

/* Large pages take a privilege, and all their RAM at once. */
void *puna_pages_alloc(size_t bytes, bool prefer_huge) {
    (void)prefer_huge;
    return VirtualAlloc(NULL, PUNA_MAX(bytes, 1), MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

uint64_t puna_memory_nodes(void) { return 0; }

void puna_pages_interleave(void *pages, size_t bytes, uint64_t nodes) { (void)pages, (void)bytes, (void)nodes; }

void puna_pages_free(void *pages, size_t bytes) {
    (void)bytes;
    if (pages) VirtualFree(pages, 0, MEM_RELEASE);
}

puna_status puna_lock_memory(puna_error *err) {
    return puna_fail(err, PUNA_ERR_UNSUPPORTED, "locking the model in RAM is not implemented on Windows");
}
