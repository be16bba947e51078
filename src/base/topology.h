/* How a Linux machine's processors share cores and memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { PUNA_MAX_PROCESSORS = 1024 };

typedef struct {
    bool has[PUNA_MAX_PROCESSORS];
} puna_processors;

/* Both look only at the `allowed` processors. `root` goes before /sys, and is empty outside tests. */

/* Leaves out cores so slow that the others would wait for them. */
int puna_useful_cores(const char *root, const puna_processors *allowed);
/* A bit for each of the first 64 NUMA nodes that has such a processor. */
uint64_t puna_near_nodes(const char *root, const puna_processors *allowed);
