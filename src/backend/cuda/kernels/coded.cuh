/* Coded formats: those whose weights take a look-up, or have under four bits.
 *
 * A format says how a group is packed into a few fields, and how those unpack to 32 bytes and their scales. Everything
 * after that is shared, so a format costs the kernels one case of a switch. coded_formats.cuh has the formats. */
#pragma once

#include "backend/cuda/kernels/tiles.cuh"

/* A group as it is stored. A format uses the fields that its Coded names. */
struct Packed {
    uint32_t words[4];
    uint32_t wide, byte, nibble; /* 16, 8 and 4 bits */
    uint32_t base;               /* shared with neighbouring groups of the row */
};

/* A weight is unit * (scale * (byte - zero) + offset), with the scale and offset of its half of the group. */
struct Unpacked {
    uint32_t quads[QUADS];
    float scales[2], offsets[2];
    float unit; /* a power of two, the same throughout a row */
    int zero;

    ANYWHERE float weight(int col) const {
        const int q = (int)(quads[quad_of(col)] >> 8 * byte_in_quad(col) & 0xff) - zero;
        return unit * (scales[col / 16] * q + offsets[col / 16]);
    }
};

/* Group g of a row in GGUF's form. */
struct SourceGroup {
    const uint8_t *row;
    int g;
    int unit_exponent; /* of the row, for the types that need one */

    template <class Block, int GROUPS = 8> ANYWHERE const Block &block() const {
        return ((const Block *)row)[g / GROUPS];
    }
};

/* The layout of a tile: WORDS for each group, then EXTRA_BITS for each as arrays of `wide`, `byte` and `nibble`, then a
 * Base for every BASE_GROUPS. Eight groups are two tiles, so their bases are the header. */
template <int WORDS, int EXTRA_BITS, class Base = uint16_t, int BASE_GROUPS = 8> struct Coded {
    static constexpr int BASE_LANES = PUNA_MIN(BASE_GROUPS, 4), BASE_BYTES = 2 * WARP / BASE_LANES * sizeof(Base);
    static constexpr int WIDES = 2 * WARP * 4 * WORDS, BYTES_AT = WIDES + 8 * (EXTRA_BITS & 16),
                         NIBBLES = BYTES_AT + 8 * (EXTRA_BITS & 8), BASES = NIBBLES + 8 * (EXTRA_BITS & 4);
    static constexpr int HEADER_BYTES = BASE_GROUPS == 8 ? BASE_BYTES : 0, BYTES = BASES + BASE_BYTES - HEADER_BYTES;

    /* What a format may override. */
    static constexpr bool TWO_SCALES = false, HAS_OFFSETS = false;
    static constexpr int CODEBOOK_BYTES = 0;
    static void write_codebook(void *) {}
    static ANYWHERE float unit(uint32_t /* base */) { return 1; }

    static ANYWHERE int bases_offset(int k) { return HEADER_BYTES ? spans_of<Coded>().header_offset(k) : BASES; }

    static ANYWHERE void load(const uint8_t *span, int k, int lane, Packed (&rows)[2]) {
        struct alignas(2 * sizeof(Base)) Bases {
            Base of[2];
        };
        const uint8_t *tile = span + spans_of<Coded>().tile_offset(k);
        uint32_t words[2 * WORDS];
        load_words(tile, lane, words);
        const uint32_t wides = EXTRA_BITS & 16 ? item<uint32_t>(tile + WIDES, lane) : 0,
                       bytes = EXTRA_BITS & 8 ? item<uint16_t>(tile + BYTES_AT, lane) : 0,
                       nibbles = EXTRA_BITS & 4 ? item<uint8_t>(tile + NIBBLES, lane) : 0;
        const Bases bases = item<Bases>(span + bases_offset(k), lane / BASE_LANES);
        UNROLL
        for (int row = 0; row < 2; row++) {
            rows[row] = {
                {}, wides >> 16 * row & 0xffff, bytes >> 8 * row & 0xff, nibbles >> 4 * row & 15, bases.of[row]};
            UNROLL
            for (int i = 0; i < WORDS; i++) rows[row].words[i] = words[row * WORDS + i];
        }
    }

    /* Into zeroed memory. */
    static ANYWHERE void store(GroupPlace place, const Packed &group) {
        uint8_t *tile = place.span + spans_of<Coded>().tile_offset(place.k);
        const int index = 2 * place.lane + place.row;
        store_words<WORDS>(tile, place, group.words);
        if (EXTRA_BITS & 16) ((uint16_t *)(tile + WIDES))[index] = (uint16_t)group.wide;
        if (EXTRA_BITS & 8) tile[BYTES_AT + index] = (uint8_t)group.byte;
        if (EXTRA_BITS & 4) set_bits((uint32_t *)(tile + NIBBLES) + index / 8, group.nibble << index % 8 * 4);
        ((Base *)(place.span + bases_offset(place.k)))[place.lane / BASE_LANES * 2 + place.row] = (Base)group.base;
    }
};

template <class Format> ANYWHERE Unpacked unpack(const Packed &packed, const uint8_t *codebook) {
    Unpacked group = {};
    Format::unpack(packed, codebook, group);
    if (!Format::TWO_SCALES) group.scales[1] = group.scales[0];
    group.unit = Format::unit(packed.base), group.zero = Format::ZERO;
    return group;
}

/* ---- What formats are made of ---- */

ANYWHERE float half_value(uint32_t bits) {
    __half_raw raw;
    raw.x = (uint16_t)bits;
    return __half2float(raw);
}

constexpr uint32_t EACH_BYTE = 0x01010101, EACH_NIBBLE = 0x11111111;

/* Planes: each byte of a word has BITS for each of several quads, so that a shift and a mask give a quad. */
template <int BITS, class Read> ANYWHERE void pack_plane(uint32_t *words, Read bits_of) {
    UNROLL
    for (int col = 0; col < GROUP; col++)
        words[quad_of(col) * BITS / 8] |= (bits_of(col) & (1u << BITS) - 1)
                                          << (8 * byte_in_quad(col) + quad_of(col) * BITS % 8);
}

/* Moved up to bit `lowest` of each byte. */
template <int BITS> ANYWHERE uint32_t plane_quad(const uint32_t *words, int quad, int lowest = 0) {
    return shifted(words[quad * BITS / 8], lowest - quad * BITS % 8) & ((1u << BITS) - 1 << lowest) * EACH_BYTE;
}

/* Selectors: a run of eight columns is a word of nibbles, each half of which picks the bytes of a quad. */
ANYWHERE constexpr int selector_shift(int col) { return quad_of(col) % 2 * 16 + byte_in_quad(col) * 4; }

/* Takes each byte of a run from `second` if bit 2 of its nibble in `choices` is set, else from `first`. */
ANYWHERE void choose_bytes(const uint32_t (&first)[2], const uint32_t (&second)[2], uint32_t choices, uint32_t *quads) {
    const uint32_t selectors = mask_and_set(choices, 4 * EACH_NIBBLE, 0x32103210);
    UNROLL
    for (int i = 0; i < 2; i++) quads[i] = pick_bytes(first[i], second[i], selectors >> 16 * i);
}

/* Up to four values from the `first` on, as bytes above `zero`. */
template <int... VALUES> ANYWHERE constexpr uint32_t table_word(int zero, int first = 0) {
    const int values[] = {VALUES...};
    uint32_t word = 0;
    for (int i = 0; i < 4 && first + i < (int)sizeof...(VALUES); i++)
        word |= (uint32_t)(zero + values[first + i]) << 8 * i;
    return word;
}
