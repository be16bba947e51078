/* Every instruction that belongs to one vendor or generation, except the matrix ones in tensor_cores.cuh. */
#pragma once

#include <cuda_fp16.h>
#include <stdint.h>
#include <string.h>

#define DEVICE __device__ __forceinline__
/* For the host too. */
#define ANYWHERE __host__ __device__ __forceinline__
#ifdef __CUDA_ARCH__
#define UNROLL _Pragma("unroll")
#else
#define UNROLL
#endif

constexpr int WARP = 32;

/* ---- Lanes ---- */

/* Read anew each time. Otherwise all that follows from it is hoisted out of loops, and then spilled. */
DEVICE unsigned thread_id() {
    unsigned id;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(id));
    return id;
}

DEVICE int lane_id() { return thread_id() % WARP; }
/* Through a shuffle, which tells the compiler that all lanes agree. */
DEVICE int warp_id() { return __shfl_sync(~0u, thread_id() / WARP, 0); }
template <class T> DEVICE T from_lane(T value, int lane) { return __shfl_sync(~0u, value, lane); }
template <class T> DEVICE T from_partner(T value, int lane_bits) { return __shfl_xor_sync(~0u, value, lane_bits); }
DEVICE bool any_lane(bool condition) { return __any_sync(~0u, condition); }
DEVICE unsigned lanes_where(bool condition) { return __ballot_sync(~0u, condition); }
DEVICE void sync_warp() { __syncwarp(); }
/* A barrier that the rest of the block does not join. */
DEVICE void sync_some_warps(int warps) { asm volatile("bar.sync 1, %0;" ::"r"(warps * WARP) : "memory"); }

DEVICE unsigned warp_max(unsigned value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(~0u, value);
#else
    for (int bits = WARP / 2; bits; bits /= 2) value = max(value, from_partner(value, bits));
    return value;
#endif
}

/* ---- Arithmetic ---- */

/* (value & mask) | bits, in one instruction. */
ANYWHERE uint32_t mask_and_set(uint32_t value, uint32_t mask, uint32_t bits) {
#ifdef __CUDA_ARCH__
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(value) : "r"(mask), "r"(bits));
    return value;
#else
    return (value & mask) | bits;
#endif
}

/* Byte i of the result is the one of these eight that nibble i of `selectors` names. Those nibbles must be below 8:
 * unlike __byte_perm, this spends nothing on masking them. */
ANYWHERE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
    uint32_t picked = 0;
#ifdef __CUDA_ARCH__
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selectors));
#else
    for (int i = 0; i < 4; i++) {
        const uint32_t selector = selectors >> 4 * i & 15;
        picked |= (selector < 8 ? (selector < 4 ? low : high) >> selector % 4 * 8 & 0xff : 0xff) << 8 * i;
    }
#endif
    return picked;
}

/* Other threads may be setting other bits of the word. */
ANYWHERE void set_bits(uint32_t *word, uint32_t bits) {
#ifdef __CUDA_ARCH__
    atomicOr(word, bits);
#else
    *word |= bits;
#endif
}

DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* ---- Overlapping kernels ---- */

/* Waits for all earlier kernels. Until then a kernel writes nothing, and reads only weights and the batch. */
DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* The next kernel may start once every block has said so, or ended. */
DEVICE void admit_next() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/* ---- Memory. Addresses and sizes are multiples of 16 ---- */

DEVICE uint32_t shared_address(const void *pointer) { return (uint32_t)__cvta_generic_to_shared(pointer); }

DEVICE void prefetch_to_l2(const void *from, uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#else
    for (uint32_t at = 0; at < bytes; at += 128)
        asm volatile("prefetch.global.L2 [%0];" ::"l"((const char *)from + at));
#endif
}

/* Starts to copy 16 bytes to shared memory. `await_pieces` waits for all that this thread has started. */
DEVICE void copy_piece(void *to, const void *from) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
#else
    *(uint4 *)to = *(const uint4 *)from;
#endif
}

DEVICE void await_pieces() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/* These two pass words between the running blocks of a kernel, in no particular order. */
DEVICE void store_for_all(uint32_t *to, uint32_t word) {
    asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(to), "r"(word));
}

template <int COUNT> DEVICE void load_from_all(uint32_t *words, const uint32_t *from) {
    if constexpr (COUNT == 1) asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(words[0]) : "l"(from));
    if constexpr (COUNT == 2)
        asm volatile("ld.relaxed.gpu.global.v2.b32 {%0,%1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(from));
    if constexpr (COUNT == 4)
        asm volatile("ld.relaxed.gpu.global.v4.b32 {%0,%1,%2,%3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "l"(from));
}

/* By a whole warp, after all that it has read: adds one to a count in shared memory. Lane 0 gets the old count. */
DEVICE unsigned count_warp(unsigned *count) {
    unsigned before = 0;
    sync_warp();
    if (threadIdx.x % WARP == 0) before = atomicInc(count, ~0u >> 1);
    return before;
}

/* Orders this thread's stores to shared memory before what tensor cores and deliveries do there next. */
DEVICE void order_before_copies() {
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

DEVICE void publish_shared() {
    order_before_copies();
    __syncthreads();
}

/* Where a bulk copy goes. For compute capability 12.0, a copy to the cluster's memory compiles to a call into the
 * driver. Toolkits before 12.8 know no other kind. */
#if __CUDA_ARCH__ >= 1200
#define OWN_SHARED "shared::cta"
#else
#define OWN_SHARED "shared::cluster"
#endif

/* Lives in shared memory, and opens each time that a set number of deliveries has arrived there.
 *
 * Turing has no such barrier, so there it is a count that only grows, with a fence before each addition and after each
 * wait. Rounds cannot mix, as no warp delivers for a round before the gate has opened for the last. compute-sanitizer's
 * racecheck knows barriers but not fences, so it reports the count and all that passes through the gate as hazards. */
struct Gate {
    uint64_t state;

    /* By one thread, before a block barrier. */
    DEVICE void init(int deliveries) {
#if __CUDA_ARCH__ >= 900
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(deliveries) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#elif __CUDA_ARCH__ >= 800
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(deliveries * WARP)
                     : "memory");
#else
        state = (uint64_t)deliveries << 32;
#endif
    }

    /* The functions below are called by a whole warp. A delivery is any number of copies, and then a `seal`. Bytes that
     * are read `once` are the first to leave the L2 cache. */
    template <bool SEAL = false> DEVICE void copy(void *to, const void *from, uint32_t bytes, bool once) {
#if __CUDA_ARCH__ >= 900
        uint64_t keep, drop;
        asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(keep));
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(drop));
#define GATE_COPY(EXPECT) \
    asm volatile("{.reg .pred one;\n" \
                 "elect.sync _|one, 0xffffffff;\n" \
                 "@one " EXPECT " [%3], %2;\n" \
                 "@one cp.async.bulk." OWN_SHARED ".global.mbarrier::complete_tx::bytes.L2::cache_hint" \
                 " [%0], [%1], %2, [%3], %4;}" \
                 : \
                 : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(this)), "l"(once ? drop : keep) \
                 : "memory")
        if constexpr (SEAL) GATE_COPY("mbarrier.arrive.expect_tx.shared.b64 _,");
        if constexpr (!SEAL) GATE_COPY("mbarrier.expect_tx.shared.b64");
#else
#pragma unroll 4
        for (uint32_t i = lane_id(); i < bytes / 16; i += WARP) {
#if __CUDA_ARCH__ >= 800
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address((uint4 *)to + i)),
                         "l"((const uint4 *)from + i)
                         : "memory");
#else
            ((uint4 *)to)[i] = ((const uint4 *)from)[i];
#endif
        }
        if constexpr (SEAL) seal();
#endif
    }

    DEVICE void seal() {
#if __CUDA_ARCH__ >= 800 && __CUDA_ARCH__ < 900
        asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(this)) : "memory");
#endif
        arrive();
    }

    DEVICE void deliver(void *to, const void *from, uint32_t bytes, bool once) { copy<true>(to, from, bytes, once); }

    /* Counts as a delivery, of what the warp has read and written so far. */
    DEVICE void arrive() {
#if __CUDA_ARCH__ >= 900
        sync_warp();
        asm volatile("{.reg .pred one; elect.sync _|one, 0xffffffff; @one mbarrier.arrive.shared.b64 _, [%0];}" ::"r"(
                         shared_address(this))
                     : "memory");
#elif __CUDA_ARCH__ >= 800
        asm volatile("{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(shared_address(this))
                     : "memory");
#else
        __threadfence_block();
        sync_warp();
        if (lane_id() == 0) atomicAdd((unsigned *)&state, 1);
#endif
    }

    /* For a gate that one warp opens, lane by lane. That is slower, but racecheck can then follow the lanes' stores. */
    DEVICE void init_for_lanes() {
#if __CUDA_ARCH__ >= 900
        init(WARP);
#else
        init(1);
#endif
    }

    DEVICE void arrive_by_lanes() {
#if __CUDA_ARCH__ >= 900
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
#else
        arrive();
#endif
    }

    /* Returns once the gate has opened `round` + 1 times. */
    DEVICE void wait(int round) {
#if __CUDA_ARCH__ >= 800
#if __CUDA_ARCH__ >= 900
#define GATE_TEST "mbarrier.try_wait"
#else
#define GATE_TEST "mbarrier.test_wait"
#endif
        asm volatile("{.reg .pred open;\n"
                     "again: " GATE_TEST ".parity.shared.b64 open, [%0], %1;\n"
                     "@!open bra again;}" ::"r"(shared_address(this)),
                     "r"(round & 1)
                     : "memory");
#else
        const volatile unsigned *counts = (const volatile unsigned *)&state;
        while (counts[0] < (round + 1) * counts[1]) continue;
        __threadfence_block();
        sync_warp();
#endif
    }
};
