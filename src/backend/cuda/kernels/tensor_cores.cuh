/* Products of F16 fragments, summed in F32.
 *
 * A warp holds 16 rows. Lane 4g + t has rows g and g + 8: of a left fragment, columns 2t, 2t + 1, 2t + 8 and 2t + 9;
 * of each eight columns of sums, 2t and 2t + 1. */
#pragma once

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/vendor.cuh"

/* Row g's first pair, row g + 8's first pair, then their second pairs. */
using Fragment = uint32_t[4];
/* Eight columns: row g's pair, then row g + 8's. */
using Sums = float[4];

/* Lane 4g + t gives column g of the right side: rows 2t and 2t + 1 in `b0`, and those eight below in `b1`. */
DEVICE void multiply(Sums &sums, const Fragment &a, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    for (int half = 0; half < 2; half++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
#endif
}

/* Unsigned bytes by signed ones: a word has four columns in place of two. */
DEVICE void multiply_bytes(int (&sums)[4], const Fragment &a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* Of eight rows and columns, where lane 4g + t holds row g's t'th pair. */
DEVICE uint32_t transposed(uint32_t pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

#define LOAD_MATRICES(HOW) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" HOW ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3]) \
                 : "r"(row) \
                 : "memory")

/* Four such matrices from shared memory. Lane 8i + g gives the address of row g of matrix i. */
template <bool TRANSPOSE> DEVICE void load_matrices(Fragment &out, uint32_t row) {
    if constexpr (TRANSPOSE) LOAD_MATRICES(".trans");
    if constexpr (!TRANSPOSE) LOAD_MATRICES("");
}

/* Which index of a panel is summed over. The other one gives the columns of the result. */
enum SumOver { PANEL_COLUMNS, PANEL_ROWS };

/* multiply_panel adds `a` times the step'th 16 columns or rows of a panel in shared memory, aligned to 1024 bytes.
 * Four warps call it together, between begin_products and end_products; await_products then gives them the sums. */

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr bool WARPS_MULTIPLY_ALONE = false;

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
DEVICE void await_products() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

#define SUMS_8(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define SUMS_16(i) SUMS_8(i), SUMS_8(i + 1)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 2)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 4)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 8)
#define NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define NAMES_32 NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_64 NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_128 \
    NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
             ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA(N, INPUTS) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.f16.f16 {" NAMES_##N "}, " INPUTS ";" \
                 : SUMS_##N(0) \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor), "n"((int)OVER))

template <SumOver OVER, int EIGHTS>
DEVICE void multiply_panel(Sums (&sums)[EIGHTS], const Fragment &a, uint32_t panel, int step) {
    constexpr uint64_t SWIZZLE_128 = 1ull << 62, EIGHT_ROWS = 1024 / 16;
    const uint32_t start = panel / 16 + step * (OVER == PANEL_COLUMNS ? 2 : 2 * EIGHT_ROWS);
    const uint64_t descriptor = SWIZZLE_128 | EIGHT_ROWS << 32 | (uint32_t)((EIGHT_ROWS << 16) + start);
    if constexpr (EIGHTS == 2) WGMMA(16, "{%8,%9,%10,%11}, %12, 1, 1, 1, %13");
    if constexpr (EIGHTS == 4) WGMMA(32, "{%16,%17,%18,%19}, %20, 1, 1, 1, %21");
    if constexpr (EIGHTS == 8) WGMMA(64, "{%32,%33,%34,%35}, %36, 1, 1, 1, %37");
    if constexpr (EIGHTS == 16) WGMMA(128, "{%64,%65,%66,%67}, %68, 1, 1, 1, %69");
}

#else

constexpr bool WARPS_MULTIPLY_ALONE = true;

DEVICE void begin_products() {}
DEVICE void end_products() {}
DEVICE void await_products() {}

template <SumOver OVER, int EIGHTS>
DEVICE void multiply_panel(Sums (&sums)[EIGHTS], const Fragment &a, uint32_t panel, int step) {
    const int lane = lane_id(), inner = 16 * step + (lane & 8);
#pragma unroll
    for (int i = 0; i < EIGHTS; i += 2) {
        const int outer = 8 * i + lane / 16 * 8;
        const int row = (OVER == PANEL_COLUMNS ? outer : inner) + lane % 8, col = OVER == PANEL_COLUMNS ? inner : outer;
        Fragment b;
        load_matrices<OVER == PANEL_ROWS>(b, panel + 2 * (row * PUNA_CUDA_PANEL_COLS + puna_cuda_swizzle(lane, col)));
        multiply(sums[i], a, b[0], b[1]);
        multiply(sums[i + 1], a, b[2], b[3]);
    }
}

#endif

/* Keeps the compiler from moving arithmetic on these registers across the calls above. */
template <int COUNT> DEVICE void pin(Sums (&sums)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT * 4; i++) asm volatile("" : "+f"(sums[i / 4][i % 4]));
}

template <int COUNT> DEVICE void pin(Fragment (&fragments)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT * 4; i++) asm volatile("" : "+r"(fragments[i / 4][i % 4]));
}
