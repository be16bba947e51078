/* What the machine offers: clock, processors, memory, modules. */
#pragma once

#include "base/error.h"

/* Monotonic. */
int64_t puna_now_ns(void);
uint64_t puna_random_seed(void);
/* NULL if the variable is unset or empty. */
const char *puna_environment(const char *name);

/* Physical cores that this process may use, within its affinity and cgroup quota, less any very slow ones. */
int puna_default_threads(void);

/* The tightest limits of this process's control groups and their parents; UINT64_MAX where there is none. */
typedef struct {
    uint64_t cores, memory, free_memory;
} puna_cgroup_limits;

/* `root` goes before /proc and /sys, and is empty outside tests. */
puna_cgroup_limits puna_cgroup_read(const char *root);
void puna_cpu_name(char *name, size_t capacity);

/* In bytes, within the cgroup's limit. `available` counts what the system could reclaim. */
typedef struct {
    uint64_t total, available;
} puna_memory;
puna_memory puna_host_memory(void);

/* Zeroed, page-aligned memory that takes no RAM until it is touched; NULL on failure. */
void *puna_pages_alloc(size_t bytes, bool prefer_huge);
void puna_pages_free(void *pages, size_t bytes);
/* A bit for each NUMA node that this process may run on. Zero if that is unknown, or the user has chosen a policy. */
uint64_t puna_memory_nodes(void);
/* Has untouched pages go to those nodes in turn, whichever thread touches them. Zero does nothing. */
void puna_pages_interleave(void *pages, size_t bytes, uint64_t nodes);
/* Keeps the process's present memory from swap. What has not been touched still takes no RAM. */
puna_status puna_lock_memory(puna_error *err);

/* Loads the run-time module libpuna-NAME, from beside this binary or its library folder, and finds
 * `symbol` in it. Modules stay loaded. */
puna_status puna_module_find(const char *name, const char *symbol, const void **out, puna_error *err);

/* Loads one of the system's shared libraries for good, and stores the address of each function in `pointers`, a
 * struct of function pointers in the order of `names`, which ends with NULL. */
puna_status puna_library_bind(const char *file, const char *const *names, void *pointers, puna_error *err);
/* The file of a library at a version of its interface; both are strings. */
#if defined(_WIN32)
#define PUNA_LIBRARY_FILE(name, version) "lib" name ".dll"
#elif defined(__APPLE__)
#define PUNA_LIBRARY_FILE(name, version) "lib" name "." version ".dylib"
#else
#define PUNA_LIBRARY_FILE(name, version) "lib" name ".so." version
#endif
/* For writing that struct and those names from one list. */
#define PUNA_FUNCTION_POINTER(name) __typeof__(name) *(name);
#define PUNA_FUNCTION_NAME(name) #name,
