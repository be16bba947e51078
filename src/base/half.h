/* 16-bit floats in portable C. Conversions round to nearest, ties to even. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline float puna_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t puna_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float puna_f16_to_f32(uint16_t half) {
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fffu;
    if (magnitude >= 0x7c00) return puna_float_from_bits(sign | 0x7f800000u | magnitude << 13);
    if (magnitude >= 0x0400) return puna_float_from_bits(sign | ((magnitude << 13) + (112u << 23)));
    return puna_float_from_bits(sign | puna_float_bits((float)magnitude * 0x1p-24f));
}

static inline uint16_t puna_f32_to_f16(float value) {
    const uint32_t bits = puna_float_bits(value), sign = bits >> 16 & 0x8000u, magnitude = bits & 0x7fffffffu;
    if (magnitude > 0x7f800000u) return (uint16_t)(sign | 0x7e00u);
    if (magnitude >= 0x477ff000u) return (uint16_t)(sign | 0x7c00u); /* 65520 and up */
    if (magnitude < 0x38800000u) /* subnormal: adding one half makes the adder round at 2^-24 */
        return (uint16_t)(sign | (puna_float_bits(puna_float_from_bits(magnitude) + 0.5f) & 0x7ffu));
    return (uint16_t)(sign | (magnitude - (112u << 23) + 0xfffu + (magnitude >> 13 & 1)) >> 13);
}

static inline float puna_bf16_to_f32(uint16_t half) { return puna_float_from_bits((uint32_t)half << 16); }

static inline uint16_t puna_f32_to_bf16(float value) {
    const uint32_t bits = puna_float_bits(value);
    if ((bits & 0x7fffffffu) > 0x7f800000u) return (uint16_t)(bits >> 16 | 0x40u);
    return (uint16_t)((bits + 0x7fffu + (bits >> 16 & 1)) >> 16);
}
