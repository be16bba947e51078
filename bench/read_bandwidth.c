/* Prints how many GB/s some threads can read from memory, which bounds the speed of generation.
 * Usage: read_bandwidth THREADS */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/system.h"
#include "base/thread.h"

enum { BYTES = 1 << 30, LINE_BYTES = 64, PASSES = 8, MOST_STREAMS = 8 };

typedef struct {
    const volatile uint8_t *memory;
    size_t threads, streams;
} reading;

/* One byte brings in its whole line. */
static void read_share(void *user, int thread) {
    const reading job = *(const reading *)user;
    const size_t share = BYTES / job.threads, stretch = share / job.streams;
    const volatile uint8_t *start = job.memory + (size_t)thread * share;
    const size_t skew = 5 * LINE_BYTES; /* keeps the streams out of each other's cache sets */
    for (size_t at = 0; at < stretch; at += LINE_BYTES)
        for (size_t stream = 0; stream < job.streams; stream++) (void)start[stream * (stretch - skew) + at];
}

int main(int argc, char **argv) {
    puna_error err;
    puna_pool *pool = NULL;
    if (puna_pool_create(argc == 2 ? (int)strtol(argv[1], NULL, 10) : 0, &pool, &err) != PUNA_OK) {
        fprintf(stderr, "usage: read_bandwidth THREADS (%s)\n", err.message);
        return 2;
    }
    uint8_t *memory = puna_pages_alloc(BYTES, true);
    if (!memory) {
        fputs("read_bandwidth: out of memory\n", stderr);
        return 1;
    }
    memset(memory, 1, BYTES);
    reading job = {.memory = memory, .threads = (size_t)puna_pool_threads(pool)};
    int64_t best_ns = INT64_MAX;
    for (job.streams = 1; job.streams <= MOST_STREAMS; job.streams *= 2) {
        const int64_t start = puna_now_ns();
        for (int pass = 0; pass < PASSES; pass++) puna_pool_run(pool, read_share, &job);
        const int64_t spent = puna_now_ns() - start;
        best_ns = PUNA_MIN(best_ns, spent);
    }
    printf("%.1f\n", (double)BYTES * PASSES / (double)best_ns);
    puna_pages_free(memory, BYTES);
    puna_pool_free(pool);
    return 0;
}
