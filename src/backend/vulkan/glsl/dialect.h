/* clang-format off */
/* The kernels' dialect, as GLSL. compute/kernels/common.h lists what it must define. */
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_shader_subgroup_arithmetic : require

#if defined(WITH_KHR_MATRICES) || defined(WITH_NV_MATRICES)
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define WITH_MATRICES
/* (x - zero) * scale + offset, on pairs of F16. Only so is the difference exact. */
uint scale_halves(uint x, uint zero, uint scale, uint offset) {
    precise f16vec2 level = unpackFloat2x16(x) - unpackFloat2x16(zero);
    return packFloat2x16(fma(level, unpackFloat2x16(scale), unpackFloat2x16(offset)));
}
#endif
#if defined(WITH_KHR_MATRICES)
#extension GL_KHR_cooperative_matrix : require
#define left_matrix coopmat<float16_t, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define right_matrix coopmat<float16_t, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define sum_matrix coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
#define load_matrix coopMatLoad
#define store_matrix coopMatStore
#define multiply_add coopMatMulAdd
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
#elif defined(WITH_NV_MATRICES)
#extension GL_NV_cooperative_matrix : require
#define left_matrix fcoopmatNV<16, gl_ScopeSubgroup, MATRIX_M, MATRIX_K>
#define right_matrix fcoopmatNV<16, gl_ScopeSubgroup, MATRIX_K, MATRIX_N>
#define sum_matrix fcoopmatNV<32, gl_ScopeSubgroup, MATRIX_M, MATRIX_N>
#define load_matrix coopMatLoadNV
#define store_matrix coopMatStoreNV
#define multiply_add coopMatMulAddNV
#define BY_ROWS false
#define BY_COLUMNS true
#endif

#if defined(WITH_DOTS)
/* OpSDot on packed bytes, by number, since compilers before 2025 have no name for it. */
#extension GL_EXT_spirv_intrinsics : require
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int packed_dot(uint a, uint b, spirv_literal int format);
#define dot_bytes(a, b, sum) (packed_dot(a, b, 0) + (sum))
#endif

#define address uint64_t
#define ulong uint64_t
#define STRUCT(name) struct name
#define unrolled_for [[unroll]] for
#define as_float uintBitsToFloat
#define as_uint floatBitsToUint
#define unpack_halves unpackHalf2x16
#define count_bits bitCount

layout(buffer_reference, buffer_reference_align = 2) buffer u16_array { uint16_t at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer u32_array { uint at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer i32_array { int at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer f32_array { float at[]; };
layout(buffer_reference, buffer_reference_align = 8) buffer uvec2_array { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer uvec4_array { uvec4 at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer vec4_array { vec4 at[]; };
#define ushort uint16_t
#define U16(base, index) u16_array(base).at[index]
#define U32(base, index) u32_array(base).at[index]
#define I32(base, index) i32_array(base).at[index]
#define F32(base, index) f32_array(base).at[index]
#define UVEC2(base, index) uvec2_array(base).at[index]
#define UVEC4(base, index) uvec4_array(base).at[index]
#define VEC4(base, index) vec4_array(base).at[index]

/* In the order of puna_variant, and then of vulkan/pipelines.c. */
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const int THREADS = 128;
layout(constant_id = 2) const int TYPE = 0;
layout(constant_id = 3) const int SECOND_TYPE = 0;
layout(constant_id = 4) const int SIZE_0 = 32;
layout(constant_id = 5) const int SIZE_1 = 32;
layout(constant_id = 6) const int SIZE_2 = 32;
layout(constant_id = 7) const int SIZE_3 = 32;
layout(constant_id = 8) const int LEAST_SUBGROUP = 32;
layout(constant_id = 9) const int MATRIX_M = 16;
layout(constant_id = 10) const int MATRIX_N = 16;
layout(constant_id = 11) const int MATRIX_K = 16;
layout(constant_id = 12) const int MAY_TRUNCATE = 0;

/* Vulkan leaves the rounding open, and AMD's drivers truncate. Adding half a step and cutting rounds to the nearest. */
uint pack_halves(float a, float b) {
    const vec2 x = vec2(a, b);
    if (MAY_TRUNCATE == 0) return packHalf2x16(x);
    const vec2 raised = x + as_float(as_uint(x) & 0xff800000u) * (1.0f / 2048.0f);
    return packHalf2x16(as_float(as_uint(raised) & 0xffffe000u));
}

#include "arguments.h"

/* A grid's first dimension may be too long for one dispatch. */
layout(push_constant) uniform constants {
    ARGUMENTS args;
    layout(offset = 120) int first_block;
};
struct shared_memory {
    float reduced[THREADS / LEAST_SUBGROUP];
    SHARED
};
shared shared_memory room;

#define context int
#define KERNEL \
    void run_kernel(context here); \
    void main() { run_kernel(0); } \
    void run_kernel(context here)

#define thread_id int(gl_LocalInvocationID.x)
#define block_x (first_block + int(gl_WorkGroupID.x))
#define block_y int(gl_WorkGroupID.y)
#define block_z int(gl_WorkGroupID.z)
#define synchronize() barrier()
#define add_atomically atomicAdd

#define subgroup_id int(gl_SubgroupID)
#define subgroup_count int(gl_NumSubgroups)
#define leads_subgroup subgroupElect()
#define subgroup_sum subgroupAdd
#define subgroup_max subgroupMax
