/* clang-format off */
/* The kernels' dialect, as OpenCL C. compute/kernels/common.h lists what it must define, and opencl/source.c gives the
 * constants. Beyond the standard, it needs subscripts on vectors, which every compiler that stems from Clang has. */

#if defined(IN_SOFTWARE) /* which spends far longer on compiling than on running */
#define HELPER static
#define for _Pragma("clang loop unroll(disable) vectorize(disable)") for
#define unrolled_for for
#else
#define HELPER static inline __attribute__((always_inline))
#define unrolled_for _Pragma("unroll") for
#endif

typedef ulong address;
typedef float2 vec2;
typedef float4 vec4;
typedef uint2 uvec2;
typedef uint4 uvec4;
#define STRUCT(name) typedef struct name name; struct name

/* A type's name is replaced only before a parenthesis. For vectors, source.c does it. */
#define int(x) ((int)(x))
#define uint(x) ((uint)(x))
#define ushort(x) ((ushort)(x))
#define ulong(x) ((ulong)(x))
#define float(x) ((float)(x))

/* Some compilers have these two as macros of their own. */
#undef abs
#undef round
#define abs fabs
#define round rint
#define inversesqrt rsqrt
#define count_bits popcount

#define ELEMENT(type, base, index) ((global type *)(size_t)(base))[index]
#define U16(base, index) ELEMENT(ushort, base, index)
#define U32(base, index) ELEMENT(uint, base, index)
#define I32(base, index) ELEMENT(int, base, index)
#define F32(base, index) ELEMENT(float, base, index)
#define UVEC2(base, index) ELEMENT(uint2, base, index)
#define UVEC4(base, index) ELEMENT(uint4, base, index)
#define VEC4(base, index) ELEMENT(float4, base, index)

#define thread_id int(get_local_id(0))
#define block_x int(get_group_id(0))
#define block_y int(get_group_id(1))
#define block_z int(get_group_id(2))
#define synchronize() barrier(CLK_LOCAL_MEM_FENCE)
#define add_atomically(place, n) atomic_add(&(place), n)

/* ---- Halves ---- */

#if defined(WITH_PTX)
uint pack_halves(float a, float b) {
    uint word;
    __asm__("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}" : "=r"(word) : "f"(a), "f"(b));
    return word;
}

vec2 unpack_halves(uint word) {
    float a, b;
    __asm__("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}" : "=f"(a), "=f"(b) : "r"(word));
    return vec2(a, b);
}
#else
typedef union {
    uint word;
    ushort halves[2];
} two_halves;

uint pack_halves(float a, float b) {
    two_halves both;
    vstore_half2_rte(vec2(a, b), 0, (private half *)both.halves);
    return both.word;
}

vec2 unpack_halves(uint word) {
    const two_halves both = {word};
    return vload_half2(0, (const private half *)both.halves);
}
#endif

/* ---- Four signed bytes by four ---- */

#if defined(WITH_DOTS)
int dot_bytes(uint a, uint b, int sum) {
#if defined(WITH_PTX)
    __asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
#elif defined(WITH_KHR_DOTS)
    return sum + dot_4x8packed_ss_int(a, b);
#else /* software, for testing the kernels that use it */
    const int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
    return sum + products.x + products.y + products.z + products.w;
#endif
}
#endif

/* ---- Subgroups: NVIDIA's warps, or OpenCL's own, or else each thread alone ---- */

#if defined(WITH_PTX)
#define LEAST_SUBGROUP 32
#define subgroup_id (thread_id >> 5)
#define subgroup_count (THREADS / 32)
#define leads_subgroup ((thread_id & 31) == 0)

float across_warp(float x, int lanes) {
    __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(x) : "r"(lanes));
    return x;
}

float subgroup_sum(float x) {
    unrolled_for (int lanes = 16; lanes > 0; lanes /= 2) x += across_warp(x, lanes);
    return x;
}

float subgroup_max(float x) {
    unrolled_for (int lanes = 16; lanes > 0; lanes /= 2) x = fmax(x, across_warp(x, lanes));
    return x;
}
#elif defined(WITH_SUBGROUPS)
#if defined(cl_khr_subgroups)
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif
#define LEAST_SUBGROUP 1 /* their size is not known until the kernel is compiled */
#define subgroup_id int(get_sub_group_id())
#define subgroup_count int(get_num_sub_groups())
#define leads_subgroup (get_sub_group_local_id() == 0)
#define subgroup_sum sub_group_reduce_add
#define subgroup_max sub_group_reduce_max
#else
#define LEAST_SUBGROUP 1
#define subgroup_id thread_id
#define subgroup_count THREADS
#define leads_subgroup true
#define subgroup_sum(x) (x)
#define subgroup_max(x) (x)
#endif

/* ---- Kernels ---- */

#include "arguments.h"

typedef struct {
    float reduced[THREADS / LEAST_SUBGROUP];
    SHARED
} shared_memory;

typedef struct {
    const private ARGUMENTS *arguments;
    local shared_memory *memory;
} context;
#define args (*here.arguments)
#define room (*here.memory)

/* The host cannot know where a buffer is. So each 8-byte word of the arguments comes with a buffer, in which it is an
 * offset, or with NULL if it is no address. */
typedef struct {
    ulong at[WORDS];
} words;
#define BUFFER_PARAMETER(i) , global uchar *buffer_##i
#define RESOLVED_WORD(i) given.at[i] + (size_t)buffer_##i,

#define KERNEL \
    HELPER void run_kernel(context here); \
    kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void start(words given EACH_WORD(BUFFER_PARAMETER)) { \
        local shared_memory memory; \
        const union { \
            ulong at[WORDS]; \
            ARGUMENTS fields; \
        } resolved = {{EACH_WORD(RESOLVED_WORD)}}; \
        const ARGUMENTS arguments = resolved.fields; \
        const context here = {&arguments, &memory}; \
        run_kernel(here); \
    } \
    HELPER void run_kernel(context here)
