/* The tile instructions. GCC's intrinsics take register numbers only as literals, and do not say that they touch
 * memory; these take any constant expression. */
#pragma once

#include "backend/cpu/form.h"

enum { TILE_ROWS = 16, TILE_BYTES = TILE_ROWS * LINE_BYTES };

/* The first register of each use. Registers are not renamed, so each use takes turns among its own. */
enum { SUMS = 0, SUM_TILES = 4, INPUTS = SUMS + SUM_TILES, WEIGHTS = 6 };

#define TILE_READ(instruction, tile, from, stride) \
    __asm__ volatile(instruction " (%1,%2), %%tmm%c0" : : "i"(tile), "r"(from), "r"((size_t)(stride)) : "memory")
#define TILE_LOAD(tile, from) TILE_READ("tileloadd", tile, from, LINE_BYTES)
/* Leaves the first-level cache to other data. */
#define TILE_STREAM(tile, from, stride) TILE_READ("tileloaddt1", tile, from, stride)
#define TILE_STORE(tile, to) \
    __asm__ volatile("tilestored %%tmm%c0, (%1,%2)" : : "i"(tile), "r"(to), "r"((size_t)LINE_BYTES) : "memory")
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm%c0" : : "i"(tile))
#define TILE_MULTIPLY(instruction, sums, inputs, weights) \
    __asm__ volatile(instruction " %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(inputs), "i"(weights))

/* `chunk` is the bytes of a token's inputs that one product takes. */
static inline void configure_tiles(size_t chunk) {
    struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } config = {.palette = 1};
    for (int tile = 0; tile < 8; tile++) {
        config.row_bytes[tile] = (uint16_t)(tile >= INPUTS && tile < WEIGHTS ? chunk : LINE_BYTES);
        config.rows[tile] = (uint8_t)(tile >= WEIGHTS ? chunk / 4 : TILE_ROWS);
    }
    __asm__ volatile("ldtilecfg %0" : : "m"(config));
}

static inline void release_tiles(void) { __asm__ volatile("tilerelease"); }
