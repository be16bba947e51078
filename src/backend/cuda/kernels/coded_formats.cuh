/* The coded formats. quant/blocks.h describes the blocks that they are packed from. A format takes as many bits as its
 * block, but for IQ4_XS and MXFP4, which take 1.5% more, and IQ1_M, which takes 3.6% more. */
#pragma once

#include "backend/cuda/kernels/coded.cuh"
#include "quant/blocks.h"
#include "quant/codebooks.h"

#define EACH_QUAD \
    UNROLL \
    for (int quad = 0; quad < QUADS; quad++)
#define EACH_RUN \
    UNROLL \
    for (int run = 0; run < 4; run++)
#define EACH_HALF \
    UNROLL \
    for (int half = 0; half < 2; half++)

/* ---- One to three bits ---- */

/* As Q2_K, Q3_K and TQ2_0 order them. */
ANYWHERE void pack_two_bits(const uint8_t *low, int g, Packed &packed) {
    pack_plane<2>(packed.words, [=](int col) { return low[g % 8 / 4 * GROUP + col] >> g % 4 * 2; });
}

struct Q2K : Coded<2, 16, uint32_t> {
    static constexpr int ZERO = 0;
    static constexpr bool TWO_SCALES = true, HAS_OFFSETS = true;

    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_q2_k>();
        pack_two_bits(block.low, source.g, packed);
        EACH_HALF
            packed.wide |= block.groups[source.g % 8 * 2 + half] << 8 * half;
        packed.base = block.scale | (uint32_t)block.offset << 16;
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *, Unpacked &group) {
        EACH_QUAD group.quads[quad] = plane_quad<2>(packed.words, quad);
        EACH_HALF {
            group.scales[half] = half_value(packed.base) * (int)(packed.wide >> 8 * half & 15);
            group.offsets[half] = -half_value(packed.base >> 16) * (int)(packed.wide >> (8 * half + 4) & 15);
        }
    }
};

struct Q3K : Coded<3, 12> {
    static constexpr int ZERO = 4;
    static constexpr bool TWO_SCALES = true;

    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_q3_k>();
        pack_two_bits(block.low, source.g, packed);
        pack_plane<1>(packed.words + 2, [&](int col) { return block.high[col] >> source.g % 8; });
        uint32_t factors = 0;
        EACH_HALF {
            const int i = source.g % 8 * 2 + half;
            factors |= ((block.groups[i % 8] >> i / 8 * 4 & 15) | (block.groups[8 + i % 4] >> i / 4 * 2 & 3) << 4)
                       << 6 * half;
        }
        packed.byte = factors & 0xff, packed.nibble = factors >> 8, packed.base = block.scale;
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *, Unpacked &group) {
        EACH_QUAD group.quads[quad] = plane_quad<2>(packed.words, quad) | plane_quad<1>(packed.words + 2, quad, 2);
        const uint32_t factors = packed.byte | packed.nibble << 8;
        EACH_HALF
            group.scales[half] = half_value(packed.base) * ((int)(factors >> 6 * half & 63) - 32);
    }
};

template <int BASE_GROUPS> struct TwoBits : Coded<2, 0, uint16_t, BASE_GROUPS> {
    static constexpr int ZERO = 1;

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *, Unpacked &group) {
        EACH_QUAD group.quads[quad] = plane_quad<2>(packed.words, quad);
        group.scales[0] = half_value(packed.base);
    }
};

struct TQ20 : TwoBits<8> {
    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_tq2_0>();
        pack_two_bits(block.low, source.g, packed);
        packed.base = block.scale;
    }
};

struct Q20 : TwoBits<2> {
    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_q2_0, 2>();
        pack_plane<2>(packed.words, [&](int col) { return block.low[source.g % 2 * 8 + col / 4] >> col % 4 * 2; });
        packed.base = block.scale;
    }
};

struct Q10 : Coded<1, 0, uint16_t, 4> {
    static constexpr int ZERO = 1;

    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_q1_0, 4>();
        pack_plane<1>(packed.words, [&](int col) { return block.bits[source.g % 4 * 4 + col / 8] >> col % 8; });
        packed.base = block.scale;
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *, Unpacked &group) {
        EACH_QUAD group.quads[quad] = plane_quad<1>(packed.words, quad, 1);
        group.scales[0] = half_value(packed.base);
    }
};

/* TQ2_0's two words. Of each word's 16 digits, three bytes hold five each in base 3, and `nibble` holds the last. */
struct TQ10 : Coded<1, 20> {
    static constexpr int ZERO = 1, CODEBOOK_BYTES = 256 * sizeof(uint16_t);

    static void write_codebook(void *codebook) {
        for (int code = 0; code < 256; code++) {
            uint32_t digits = 0;
            for (int i = 0, rest = code; i < 5; i++, rest /= 3) digits |= rest % 3 << 2 * i;
            ((uint16_t *)codebook)[code] = (uint16_t)digits;
        }
    }

    static ANYWHERE int digit(const puna_block_tq1_0 &block, int col) {
        const uint8_t byte = col < 160   ? block.first[col % 32]
                             : col < 240 ? block.second[col % 16]
                                         : block.third[col % 4];
        const int place = col < 160 ? col / 32 : col < 240 ? (col - 160) / 16 : (col - 240) / 4;
        constexpr uint64_t POWERS_OF_THREE = 0x511b090301;
        return (uint8_t)(byte * (uint8_t)(POWERS_OF_THREE >> 8 * place)) * 3 >> 8;
    }

    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_tq1_0>();
        uint32_t digits[2] = {};
        pack_plane<2>(digits, [&](int col) { return digit(block, source.g % 8 * GROUP + col); });
        UNROLL
        for (int i = 0; i < 6; i++) {
            uint32_t code = 0;
            UNROLL
            for (int j = 4; j >= 0; j--) code = 3 * code + (digits[i / 3] >> (i % 3 * 10 + 2 * j) & 3);
            (i < 4 ? packed.words[0] : packed.wide) |= code << i % 4 * 8;
        }
        packed.nibble = digits[0] >> 30 | digits[1] >> 30 << 2, packed.base = block.scale;
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *codebook, Unpacked &group) {
        Packed digits = {{packed.nibble << 30, packed.nibble >> 2 << 30}};
        UNROLL
        for (int i = 0; i < 6; i++) {
            const uint32_t code = (i < 4 ? packed.words[0] : packed.wide) >> i % 4 * 8 & 0xff;
            digits.words[i / 3] += (uint32_t)item<uint16_t>(codebook, code) << i % 3 * 10;
        }
        digits.base = packed.base;
        TQ20::unpack(digits, codebook, group);
    }
};

/* ---- Four bits that index a table, which is in registers. A word is a run's selectors ---- */

template <int ZERO_, int... VALUES> struct Sixteen {
    static constexpr int ZERO = ZERO_;

    /* Each `SPAN` bytes hold that many columns in their low halves, and the next ones in their high halves. */
    template <int SPAN = 16> static ANYWHERE void pack_indices(const uint8_t *low, Packed &packed) {
        UNROLL
        for (int col = 0; col < GROUP; col++)
            packed.words[col / 8] |= (low[col / (2 * SPAN) * SPAN + col % SPAN] >> col / SPAN % 2 * 4 & 15u)
                                     << selector_shift(col);
    }

    static ANYWHERE void look_up(const Packed &packed, Unpacked &group) {
        constexpr uint32_t table[] = {table_word<VALUES...>(ZERO, 0), table_word<VALUES...>(ZERO, 4),
                                      table_word<VALUES...>(ZERO, 8), table_word<VALUES...>(ZERO, 12)};
        EACH_RUN {
            const uint32_t low_bits = packed.words[run] & 7 * EACH_NIBBLE;
            const auto from = [&](int first, int quad) {
                return pick_bytes(table[first], table[first + 1], low_bits >> 16 * quad);
            };
            choose_bytes({from(0, 0), from(0, 1)}, {from(2, 0), from(2, 1)}, packed.words[run] >> 1,
                         group.quads + 2 * run);
        }
    }
};

using IQ4Values = Sixteen<128, PUNA_IQ4_VALUES>;
using FP4Values = Sixteen<12, PUNA_FP4_VALUES>;

struct IQ4NL : Coded<4, 0, uint16_t, 1>, IQ4Values {
    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_iq4_nl, 1>();
        pack_indices(block.low, packed);
        packed.base = block.scale;
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *, Unpacked &group) {
        look_up(packed, group);
        group.scales[0] = half_value(packed.base);
    }
};

struct IQ4XS : Coded<4, 8>, IQ4Values {
    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_iq4_xs>();
        const int g = source.g % 8;
        pack_indices(block.low + 16 * g, packed);
        packed.byte = (block.groups_low[g / 2] >> g % 2 * 4 & 15) | (block.groups_high >> 2 * g & 3) << 4;
        packed.base = block.scale;
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *, Unpacked &group) {
        look_up(packed, group);
        group.scales[0] = half_value(packed.base) * ((int)packed.byte - 32);
    }
};

/* `base` is the exponent of the row's unit, and `byte` that of the group's scale in this unit. */
struct MXFP4 : Coded<4, 8, uint8_t, 4>, FP4Values {
    /* An F32 exponent that bounds the group's weights. The scale of a group of zeros means nothing, and may be huge. */
    static ANYWHERE int bounding_exponent(SourceGroup source) {
        const auto &block = source.block<puna_block_mxfp4, 1>();
        int bits = 0;
        UNROLL
        for (int i = 0; i < 16; i++) bits |= block.low[i];
        return bits & 0x77 ? block.exponent + 2 : 0;
    }

    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        pack_indices(source.block<puna_block_mxfp4, 1>().low, packed);
        const int bound = bounding_exponent(source);
        packed.byte = bound ? PUNA_MAX(bound - 3 - source.unit_exponent + EXPONENT_OF_ONE, 0) : 0;
        packed.base = source.unit_exponent;
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *, Unpacked &group) {
        look_up(packed, group);
        group.scales[0] = power_of_two(packed.byte);
    }

    static ANYWHERE float unit(uint32_t base) { return power_of_two(base); }
};

/* `base` is two E4M3 numbers. Their bits, as the top of an F16 without its first exponent bit, are 256 times less. */
struct NVFP4 : Coded<4, 0, uint16_t, 1>, FP4Values {
    static constexpr bool TWO_SCALES = true;

    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_nvfp4, 2>();
        pack_indices<8>(block.low + source.g % 2 * 16, packed);
        EACH_HALF {
            const uint32_t bits = block.group_scales[source.g % 2 * 2 + half];
            packed.base |= (bits == 0x7f ? 0 : bits & 0x7f) << 8 * half;
        }
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *, Unpacked &group) {
        look_up(packed, group);
        EACH_HALF
            group.scales[half] = half_value(shifted(packed.base, 7 - 8 * half) & 0x7f << 7);
    }

    static ANYWHERE float unit(uint32_t) { return 128; }
};

/* ---- Codewords, in a codebook that kernels keep in shared memory ---- */

/* Code i has its low eight bits in the words' byte i, and BITS more in `high`, STEP apart. */
template <int BITS = 0, int STEP = BITS> ANYWHERE uint32_t code_of(const Packed &packed, int i, uint32_t high = 0) {
    const uint32_t low = pick_bytes(packed.words[i / 4], 0, 0x4440 + i % 4);
    return BITS ? mask_and_set(shifted(high, 8 - STEP * i), (1 << BITS) - 1 << 8, low) : low;
}

template <int COUNT> ANYWHERE void pack_codes(const uint8_t *codes, Packed &packed) {
    UNROLL
    for (int i = 0; i < COUNT; i++) packed.words[i / 4] |= (uint32_t)codes[i] << i % 4 * 8;
}

ANYWHERE float odd_multiple(uint32_t base, uint32_t factor) { return half_value(base) * (int)(2 * factor + 1); }

/* A word of signs has those of run r in bit r of the nibbles that are its selectors. */
template <int COUNT, class Read> ANYWHERE uint32_t pack_signs(Read signs_of) {
    uint32_t word = 0;
    EACH_RUN {
        UNROLL
        for (int col = 0; col < COUNT; col++) word |= (signs_of(run) >> col & 1u) << (selector_shift(col) + run);
    }
    return word;
}

/* With seven signs to a run, the top nibble is free for the group's scale. */
ANYWHERE uint32_t pack_signs_and_scale(puna_signs_and_scale halves) {
    const uint32_t bits = halves.low | (uint32_t)halves.high << 16;
    return pack_signs<7>([=](int run) { return bits >> 7 * run; }) | bits >> 28 << 28;
}

/* Replaces the top nibble by the eighth signs, which make the number of negative weights even. */
ANYWHERE uint32_t with_eighth_signs(uint32_t word) {
    uint32_t parity = word ^ word << 16;
    parity ^= parity << 8;
    parity ^= parity << 4;
    return word ^ (parity & 0xf0000000);
}

/* An entry is the selectors of a run's magnitudes. Its signs then select from the negated ones. */
template <int CODES, int EXTRA_BITS> struct IQ2 : Coded<2, EXTRA_BITS> {
    static constexpr int ZERO = 64, CODEBOOK_BYTES = CODES * sizeof(uint32_t);

    static void write_codebook(void *codebook) {
        const puna_codebook &book = CODES == 256   ? puna_book_iq2_xxs
                                    : CODES == 512 ? puna_book_iq2_xs
                                                   : puna_book_iq2_s;
        for (int code = 0; code < CODES; code++) {
            uint32_t &entry = ((uint32_t *)codebook)[code] = 0;
            for (int col = 0; col < 8; col++) entry |= puna_codeword_rank(&book, code, col) << selector_shift(col);
        }
    }

    template <int BITS>
    static ANYWHERE void look_up(const Packed &packed, uint32_t high, uint32_t signs, const uint8_t *codebook,
                                 Unpacked &group) {
        constexpr uint32_t POSITIVE = table_word<PUNA_IQ2_VALUES>(ZERO), NEGATIVE = 2 * ZERO * EACH_BYTE - POSITIVE;
        EACH_RUN {
            const uint32_t entry = item<uint32_t>(codebook, code_of<BITS>(packed, run, high));
            const uint32_t selectors = mask_and_set(shifted(signs, 2 - run), 4 * EACH_NIBBLE, entry);
            EACH_HALF
                group.quads[2 * run + half] = pick_bytes(POSITIVE, NEGATIVE, selectors >> 16 * half);
        }
    }

    static ANYWHERE float unit(uint32_t) { return 1.0f / 8; }
};

struct IQ2XXS : IQ2<256, 0> {
    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_iq2_xxs>();
        pack_codes<4>(block.groups[source.g % 8].codes, packed);
        packed.words[1] = pack_signs_and_scale(block.groups[source.g % 8].rest), packed.base = block.scale;
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *codebook, Unpacked &group) {
        look_up<0>(packed, 0, with_eighth_signs(packed.words[1]), codebook, group);
        group.scales[0] = odd_multiple(packed.base, packed.words[1] >> 28);
    }
};

/* The signs' top nibble has the codes' ninth bits. */
struct IQ2XS : IQ2<512, 8> {
    static constexpr bool TWO_SCALES = true;

    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_iq2_xs>();
        const uint16_t *runs = block.runs + source.g % 8 * 4;
        packed.words[1] = pack_signs<7>([=](int run) { return runs[run] >> 9; });
        EACH_RUN packed.words[0] |= (runs[run] & 0xffu) << 8 * run, packed.words[1] |= (runs[run] >> 8 & 1u)
                                                                                       << (28 + run);
        packed.byte = block.groups[source.g % 8], packed.base = block.scale;
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *codebook, Unpacked &group) {
        look_up<1>(packed, packed.words[1] >> 28, with_eighth_signs(packed.words[1]), codebook, group);
        EACH_HALF
            group.scales[half] = odd_multiple(packed.base, packed.byte >> 4 * half & 15);
    }
};

struct IQ2S : IQ2<1024, 16> {
    static constexpr bool TWO_SCALES = true;

    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_iq2_s>();
        const int g = source.g % 8;
        pack_codes<4>(block.codes + 4 * g, packed);
        packed.words[1] = pack_signs<8>([&](int run) { return block.signs[4 * g + run]; });
        packed.wide = block.codes_high[g] | block.groups[g] << 8, packed.base = block.scale;
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *codebook, Unpacked &group) {
        look_up<2>(packed, packed.wide, packed.words[1], codebook, group);
        EACH_HALF
            group.scales[half] = odd_multiple(packed.base, packed.wide >> (8 + 4 * half) & 15);
    }
};

/* An entry is the bytes of four columns. */
template <int CODES, int EXTRA_BITS, int ZERO_> struct IQ3 : Coded<3, EXTRA_BITS> {
    static constexpr int ZERO = ZERO_, CODEBOOK_BYTES = CODES * sizeof(uint32_t);

    static void write_codebook(void *codebook) {
        const puna_codebook &book = CODES == 256 ? puna_book_iq3_xxs : puna_book_iq3_s;
        for (int i = 0; i < CODEBOOK_BYTES; i++)
            ((uint8_t *)codebook)[i] = (uint8_t)(ZERO + puna_codeword_value(&book, i / 4, i % 4));
    }

    static ANYWHERE void look_up(const Packed &packed, uint32_t signs, const uint8_t *codebook, Unpacked &group) {
        constexpr uint32_t TWICE_ZERO = 2 * ZERO * EACH_BYTE;
        EACH_RUN {
            uint32_t entries[2];
            EACH_HALF
                entries[half] = item<uint32_t>(codebook, code_of<CODES / 512>(packed, 2 * run + half, packed.byte));
            const uint32_t positive[] = {pick_bytes(entries[0], entries[1], 0x5140),
                                         pick_bytes(entries[0], entries[1], 0x7362)};
            choose_bytes(positive, {TWICE_ZERO - positive[0], TWICE_ZERO - positive[1]}, shifted(signs, 2 - run),
                         group.quads + 2 * run);
        }
    }
};

struct IQ3XXS : IQ3<256, 0, 64> {
    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_iq3_xxs>();
        pack_codes<8>(block.codes + source.g % 8 * 8, packed);
        packed.words[2] = pack_signs_and_scale(block.groups[source.g % 8]), packed.base = block.scale;
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *codebook, Unpacked &group) {
        look_up(packed, with_eighth_signs(packed.words[2]), codebook, group);
        group.scales[0] = odd_multiple(packed.base, packed.words[2] >> 28);
    }

    static ANYWHERE float unit(uint32_t) { return 1.0f / 4; }
};

struct IQ3S : IQ3<512, 12, 16> {
    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_iq3_s>();
        const int g = source.g % 8;
        pack_codes<8>(block.codes + 8 * g, packed);
        packed.words[2] = pack_signs<8>([&](int run) { return block.signs[4 * g + run]; });
        packed.byte = block.codes_high[g], packed.nibble = block.groups[g / 2] >> g % 2 * 4 & 15;
        packed.base = block.scale;
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *codebook, Unpacked &group) {
        look_up(packed, packed.words[2], codebook, group);
        group.scales[0] = odd_multiple(packed.base, packed.nibble);
    }
};

/* In eighths, a weight is -8, 0 or 8, shifted by one. An entry's nibbles have two bits for each of a run's quads. */
template <int EXTRA_BITS> struct IQ1 : Coded<1, EXTRA_BITS> {
    static constexpr int ZERO = 9, CODES = 2048, CODEBOOK_BYTES = CODES * sizeof(uint16_t);

    static void write_codebook(void *codebook) {
        for (int code = 0; code < CODES; code++) {
            uint16_t &entry = ((uint16_t *)codebook)[code] = 0;
            for (int col = 0; col < 8; col++)
                entry |= puna_codeword_rank(&puna_book_iq1, code, col) << (4 * byte_in_quad(col) + 2 * quad_of(col));
        }
    }

    static ANYWHERE void look_up(uint32_t code, uint32_t shifts_down, const uint8_t *codebook, uint32_t *quads) {
        constexpr uint32_t SHIFTED_UP = table_word<-8, 0, 8>(ZERO + 1);
        const uint32_t values = SHIFTED_UP - shifts_down * 0x020202, entry = item<uint16_t>(codebook, code);
        EACH_HALF
            quads[half] = pick_bytes(values, 0, entry >> 2 * half & 0x3333);
    }

    static ANYWHERE float unit(uint32_t) { return 1.0f / 8; }
};

struct IQ1S : IQ1<16> {
    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_iq1_s>();
        pack_codes<4>(block.codes + source.g % 8 * 4, packed);
        packed.wide = block.groups[source.g % 8], packed.base = block.scale;
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *codebook, Unpacked &group) {
        EACH_RUN look_up(code_of<3>(packed, run, packed.wide), packed.wide >> 15, codebook, group.quads + 2 * run);
        group.scales[0] = odd_multiple(packed.base, packed.wide >> 12 & 7);
    }
};

struct IQ1M : IQ1<24> {
    static constexpr bool TWO_SCALES = true;

    static ANYWHERE void pack(SourceGroup source, Packed &packed) {
        const auto &block = source.block<puna_block_iq1_m>();
        const int g = source.g % 8;
        pack_codes<4>(block.codes + 4 * g, packed);
        packed.wide = block.runs[2 * g] | block.runs[2 * g + 1] << 8,
        packed.byte = block.groups[g / 2] >> g % 2 * 6 & 63;
        UNROLL
        for (int i = 0; i < 4; i++) packed.base |= block.groups[i] >> 12 << 4 * i;
    }

    static ANYWHERE void unpack(const Packed &packed, const uint8_t *codebook, Unpacked &group) {
        EACH_RUN look_up(code_of<3, 4>(packed, run, packed.wide), packed.wide >> (4 * run + 3) & 1, codebook,
                         group.quads + 2 * run);
        EACH_HALF
            group.scales[half] = odd_multiple(packed.base, packed.byte >> 3 * half & 7);
    }
};

#undef EACH_QUAD
#undef EACH_RUN
#undef EACH_HALF

/* Calls `visit` with the tag of the type's coded format, or `otherwise` if it has none. */
#pragma nv_exec_check_disable
template <class Visit, class Otherwise> ANYWHERE auto with_coded(puna_type type, Visit visit, Otherwise otherwise) {
    switch (type) {
    case PUNA_Q2_K: return visit(Tag<Q2K>());
    case PUNA_Q3_K: return visit(Tag<Q3K>());
    case PUNA_TQ2_0: return visit(Tag<TQ20>());
    case PUNA_Q2_0: return visit(Tag<Q20>());
    case PUNA_Q1_0: return visit(Tag<Q10>());
    case PUNA_TQ1_0: return visit(Tag<TQ10>());
    case PUNA_IQ4_NL: return visit(Tag<IQ4NL>());
    case PUNA_IQ4_XS: return visit(Tag<IQ4XS>());
    case PUNA_MXFP4: return visit(Tag<MXFP4>());
    case PUNA_NVFP4: return visit(Tag<NVFP4>());
    case PUNA_IQ2_XXS: return visit(Tag<IQ2XXS>());
    case PUNA_IQ2_XS: return visit(Tag<IQ2XS>());
    case PUNA_IQ2_S: return visit(Tag<IQ2S>());
    case PUNA_IQ3_XXS: return visit(Tag<IQ3XXS>());
    case PUNA_IQ3_S: return visit(Tag<IQ3S>());
    case PUNA_IQ1_S: return visit(Tag<IQ1S>());
    case PUNA_IQ1_M: return visit(Tag<IQ1M>());
    default: return otherwise();
    }
}

ANYWHERE bool is_coded(puna_type type) {
    return with_coded(
        type, [](auto) { return true; }, [] { return false; });
}

/* One group, by any thread. */
template <class Format> ANYWHERE void store_coded(GroupPlace place, SourceGroup source) {
    Packed packed = {};
    Format::pack(source, packed);
    Format::store(place, packed);
}

template <class Format> ANYWHERE Unpacked load_coded(GroupPlace place, const uint8_t *codebook) {
    Packed rows[2];
    Format::load(place.span, place.k, place.lane, rows);
    if (place.row) rows[0] = rows[1];
    return unpack<Format>(rows[0], codebook);
}
