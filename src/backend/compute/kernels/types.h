/* Decodes every type of weights and of cache. quant/blocks.h describes the blocks, and compute/rows.c how a row holds
 * them: first their bodies, which are whole multiples of 16 bytes, and then their heads, which are the rest. */

#define TYPE_F32 0
#define TYPE_F16 1
#define TYPE_Q4_0 2
#define TYPE_Q4_1 3
#define TYPE_Q5_0 6
#define TYPE_Q5_1 7
#define TYPE_Q8_0 8
#define TYPE_Q2_K 10
#define TYPE_Q3_K 11
#define TYPE_Q4_K 12
#define TYPE_Q5_K 13
#define TYPE_Q6_K 14
#define TYPE_IQ2_XXS 16
#define TYPE_IQ2_XS 17
#define TYPE_IQ3_XXS 18
#define TYPE_IQ1_S 19
#define TYPE_IQ4_NL 20
#define TYPE_IQ3_S 21
#define TYPE_IQ2_S 22
#define TYPE_IQ4_XS 23
#define TYPE_I32 26
#define TYPE_IQ1_M 29
#define TYPE_BF16 30
#define TYPE_TQ1_0 34
#define TYPE_TQ2_0 35
#define TYPE_MXFP4 39
#define TYPE_NVFP4 40
#define TYPE_Q1_0 41
#define TYPE_Q2_0 42

#define IS_QUANTISED(type) ((type) > TYPE_F16 && (type) != TYPE_BF16 && (type) != TYPE_I32)
#define HAS_FIFTH_BITS(type) ((type) == TYPE_Q5_0 || (type) == TYPE_Q5_1)
#define HAS_OFFSETS(type) ((type) == TYPE_Q4_1 || (type) == TYPE_Q5_1)
/* For the types of a cache, whose blocks are groups. */
#define GROUP_BYTES(type) \
    ((type) == TYPE_F32    ? 128 \
     : !IS_QUANTISED(type) ? 64 \
     : (type) == TYPE_Q8_0 ? 34 \
                           : 18 + (HAS_FIFTH_BITS(type) ? 4 : 0) + (HAS_OFFSETS(type) ? 2 : 0))
#define CACHE_ROW_BYTES(type, size) (CEIL_DIV(CEIL_DIV(size, GROUP) * GROUP_BYTES(type), 16) * 16)

#define ONES 0x01010101u

STRUCT(row_ref) {
    address start, tables;
    int groups;
};

/* Weight i is scale.x * (signed byte i of `low`) + offset.x, and weight 16 + i the same of `high` and y. */
STRUCT(levels) {
    uvec4 low, high;
    vec2 scale, offset;
};

STRUCT(block_ref) {
    address body, head;
    int g; /* within the block */
};

block_ref block_of(row_ref row, int group, uint groups_each, uint bytes) {
    const uint index = uint(group) / groups_each, body = bytes / 16u * 16u;
    block_ref b;
    b.body = row.start + index * body;
    b.head = row.start + (uint(row.groups) / groups_each * body + index * (bytes - body));
    b.g = int(uint(group) % groups_each);
    return b;
}

uint short_at(address base, int index) { return uint(U16(base, index)); }
uint byte_at(address base, int index) { return short_at(base, index >> 1) >> (index & 1) * 8 & 255u; }
uint two_shorts_at(address base, int index) { return short_at(base, index) | short_at(base, index + 1) << 16; }
float half_at(address base, int index) { return unpack_halves(short_at(base, index)).x; }
float signed_byte(uint word, int k) { return float(int(word << (24 - 8 * k)) >> 24); }
uvec4 bits_of_bytes(uvec4 words, int shift, uint mask) { return words >> uint(shift) & mask * ONES; }

/* Bit k of the lowest four, in byte k. */
uint spread_four(uint bits) { return (bits & 15u) * 0x00204081u & ONES; }
uvec4 spread_sixteen(uint bits) {
    return uvec4(spread_four(bits), spread_four(bits >> 4), spread_four(bits >> 8), spread_four(bits >> 12));
}

levels make_levels(uvec4 low, uvec4 high, vec2 scale, float zero) {
    levels w;
    w.low = low, w.high = high, w.scale = scale, w.offset = scale * -zero;
    return w;
}

levels from_nibbles(uvec4 words, float scale, float zero) {
    return make_levels(bits_of_bytes(words, 0, 15u), bits_of_bytes(words, 4, 15u), vec2(scale), zero);
}

/* From two runs of 16 bytes, of which each gives some bits. */
levels from_fields(address bytes, int pair, int shift, uint mask, vec2 scale, float zero) {
    return make_levels(bits_of_bytes(UVEC4(bytes, 2 * pair), shift, mask),
                       bits_of_bytes(UVEC4(bytes, 2 * pair + 1), shift, mask), scale, zero);
}

levels with_top_bits(levels w, address bytes, int pair, int shift, uint mask, uint place) {
    w.low |= bits_of_bytes(UVEC4(bytes, 2 * pair), shift, mask) << place;
    w.high |= bits_of_bytes(UVEC4(bytes, 2 * pair + 1), shift, mask) << place;
    return w;
}

/* ---- Blocks of 32, and K-quants ---- */

levels decode_small(int type, row_ref row, int group) {
    const block_ref b = block_of(row, group, 1u, uint(GROUP_BYTES(type)));
    const float scale = half_at(b.head, 0);
    if (type == TYPE_Q8_0) return make_levels(UVEC4(b.body, 0), UVEC4(b.body, 1), vec2(scale), 0.0f);
    levels w = from_nibbles(UVEC4(b.body, 0), scale, HAS_FIFTH_BITS(type) ? 16.0f : 8.0f);
    if (HAS_OFFSETS(type)) w.offset = vec2(half_at(b.head, 1));
    if (HAS_FIFTH_BITS(type)) {
        w.low |= spread_sixteen(short_at(b.head, HAS_OFFSETS(type) ? 2 : 1)) << 4u;
        w.high |= spread_sixteen(short_at(b.head, HAS_OFFSETS(type) ? 3 : 2)) << 4u;
    }
    return w;
}

levels decode_q4_k(bool has_fifth_bits, row_ref row, int group) {
    const block_ref b = block_of(row, group, 8u, has_fifth_bits ? 176u : 144u);
    const uvec4 top = UVEC4(b.body, 0);
    const uint scales = b.g < 4 ? top.y : (top.w & 15u * ONES) | (top.y >> 2 & 48u * ONES);
    const uint offsets = b.g < 4 ? top.z : (top.w >> 4 & 15u * ONES) | (top.z >> 2 & 48u * ONES);
    const vec2 units = unpack_halves(top.x);
    const int shift = (b.g & 3) * 8;
    levels w = from_fields(b.body + (has_fifth_bits ? 48u : 16u), b.g >> 1, (b.g & 1) * 4, 15u,
                           vec2(units.x * float(scales >> shift & 63u)), 0.0f);
    w.offset = vec2(-units.y * float(offsets >> shift & 63u));
    if (has_fifth_bits) w = with_top_bits(w, b.body + 16u, 0, b.g, 1u, 4u);
    return w;
}

levels decode_q6_k(row_ref row, int group) {
    const block_ref b = block_of(row, group, 8u, 210u);
    const uint scales = short_at(b.body, 96 + b.g);
    const vec2 scale = vec2(signed_byte(scales, 0), signed_byte(scales, 1)) * half_at(b.head, 0);
    const levels w = from_fields(b.body, (b.g >> 2) * 2 + (b.g & 1), (b.g & 2) * 2, 15u, scale, 32.0f);
    return with_top_bits(w, b.body, 4 + (b.g >> 2), (b.g & 3) * 2, 3u, 4u);
}

levels decode_q2_k(row_ref row, int group) {
    const block_ref b = block_of(row, group, 8u, 84u);
    const uint both = short_at(b.body, b.g);
    const vec2 units = unpack_halves(U32(b.head, 0));
    levels w = from_fields(b.body + 16u, b.g >> 2, (b.g & 3) * 2, 3u,
                           vec2(float(both & 15u), float(both >> 8 & 15u)) * units.x, 0.0f);
    w.offset = vec2(float(both >> 4 & 15u), float(both >> 12)) * -units.y;
    return w;
}

levels decode_q3_k(row_ref row, int group) {
    const block_ref b = block_of(row, group, 8u, 110u);
    const uint both = (short_at(b.head, b.g & 3) >> (b.g & 4) & 0x0f0fu) |
                      (short_at(b.head, 4 + (b.g & 1)) >> (b.g & 6) & 0x0303u) << 4;
    const vec2 scale = (vec2(float(both & 63u), float(both >> 8)) - 32.0f) * half_at(b.head, 6);
    return with_top_bits(from_fields(b.body, 1 + (b.g >> 2), (b.g & 3) * 2, 3u, scale, 4.0f), b.body, 0, b.g, 1u, 2u);
}

/* ---- Four bits that stand for a value ---- */

levels from_iq4(address tables, uvec4 words, float scale) {
    levels w = make_levels(words, words, vec2(scale), 0.0f);
    const address table = tables + uint(TABLE_IQ4);
    unrolled_for (int i = 0; i < 4; i++) {
        const uint first = U32(table, words[i] & 255u) | U32(table, words[i] >> 8 & 255u) << 8;
        const uint second = U32(table, words[i] >> 16 & 255u) | U32(table, words[i] >> 24) << 8;
        w.low[i] = (first & 0xffffu) | second << 16;
        w.high[i] = first >> 16 | (second & 0xffff0000u);
    }
    return w;
}

levels decode_iq4(bool is_xs, row_ref row, int group) {
    const block_ref b = block_of(row, group, is_xs ? 8u : 1u, is_xs ? 136u : 18u);
    float scale = half_at(b.head, 0);
    if (is_xs) scale *= float((U32(b.head, 1) >> 4 * b.g & 15u) | (short_at(b.head, 1) >> 2 * b.g & 3u) << 4) - 32.0f;
    return from_iq4(row.tables, UVEC4(b.body, b.g), scale);
}

/* Twelve more than twice the E2M1 number in each byte. */
uvec4 from_fp4(uvec4 codes) {
    const uvec4 large = codes >> 2u & ONES;
    const uvec4 size = (codes & 7u * ONES) + (codes & large * 3u) + (codes & codes >> 1u & large) * 2u;
    return size + 12u * ONES - (size & (codes >> 3u & ONES) * 15u) * 2u;
}

levels decode_mxfp4(row_ref row, int group) {
    const block_ref b = block_of(row, group, 1u, 17u);
    const uint exponent = byte_at(row.start, 16 * row.groups + group);
    const uvec4 words = UVEC4(b.body, 0);
    const float scale = as_float(exponent < 2u ? 0x200000u << exponent : (exponent - 1u) << 23);
    return make_levels(from_fp4(words), from_fp4(words >> 4u), vec2(scale), 12.0f);
}

float nvfp4_scale(uint bits) {
    const uint exponent = bits >> 3 & 15u, fraction = bits & 7u;
    return bits == 0x7fu ? 0.0f : float(exponent != 0u ? (8u + fraction) << (exponent - 1u) : fraction) / 1024.0f;
}

levels decode_nvfp4(row_ref row, int group) {
    const block_ref b = block_of(row, group, 2u, 36u);
    const uint scales = short_at(b.head, b.g);
    const uvec4 words = UVEC4(b.body, b.g);
    return make_levels(from_fp4(uvec4(words.x, words.y, words.x >> 4, words.y >> 4)),
                       from_fp4(uvec4(words.z, words.w, words.z >> 4, words.w >> 4)),
                       vec2(nvfp4_scale(scales & 255u), nvfp4_scale(scales >> 8)), 12.0f);
}

/* ---- Codewords ---- */

uvec4 bytes_of(uint word) { return uvec4(word, word >> 8, word >> 16, word >> 24) & 255u; }
uvec4 fields_of(uint word, int step, uint mask) {
    return uvec4(word, word >> step, word >> 2 * step, word >> 3 * step) & mask;
}

/* Four runs' signs, from seven for each. */
uint even_signs(uvec4 sevens) {
    uint signs = 0u;
    unrolled_for (int r = 0; r < 4; r++) signs |= (sevens[r] | (uint(count_bits(sevens[r])) & 1u) << 7) << 8 * r;
    return signs;
}

/* No byte is zero, so no carry crosses one. */
levels with_signs(levels w, uint signs) {
    const uvec4 low = spread_sixteen(signs), high = spread_sixteen(signs >> 16);
    w.low = (w.low ^ low * 255u) + low;
    w.high = (w.high ^ high * 255u) + high;
    return w;
}

levels from_long_codes(address book, uvec4 codes, vec2 scale) {
    const uvec2 a = UVEC2(book, codes.x), b = UVEC2(book, codes.y), c = UVEC2(book, codes.z), d = UVEC2(book, codes.w);
    return make_levels(uvec4(a.x, a.y, b.x, b.y), uvec4(c.x, c.y, d.x, d.y), scale, 0.0f);
}

uvec4 from_short_codes(address book, uvec4 codes) {
    return uvec4(U32(book, codes.x), U32(book, codes.y), U32(book, codes.z), U32(book, codes.w));
}

vec2 odd_scales(uint first, uint second, float unit) {
    return vec2(float(2u * first + 1u), float(2u * second + 1u)) * unit;
}

levels decode_iq2(int type, row_ref row, int group) {
    const block_ref b = block_of(row, group, 8u, type == TYPE_IQ2_XXS ? 66u : type == TYPE_IQ2_XS ? 74u : 82u);
    const float unit = half_at(b.head, 0) / 8.0f;
    uvec4 codes;
    uint signs, scales;
    if (type == TYPE_IQ2_XXS) {
        const uvec2 words = UVEC2(b.body, b.g);
        codes = bytes_of(words.x), signs = even_signs(fields_of(words.y, 7, 127u)), scales = (words.y >> 28) * 17u;
    } else if (type == TYPE_IQ2_XS) {
        const uvec2 words = UVEC2(b.body, b.g);
        const uvec4 runs = uvec4(words.x & 0xffffu, words.x >> 16, words.y & 0xffffu, words.y >> 16);
        codes = runs & 511u, signs = even_signs(runs >> 9u), scales = byte_at(b.head, 2 + b.g);
    } else {
        codes = bytes_of(U32(b.body, b.g)) | fields_of(byte_at(b.body, 64 + b.g), 2, 3u) << 8u;
        signs = U32(b.body, 8 + b.g), scales = byte_at(b.body, 72 + b.g);
    }
    const int book = type == TYPE_IQ2_XXS ? TABLE_IQ2_XXS : type == TYPE_IQ2_XS ? TABLE_IQ2_XS : TABLE_IQ2_S;
    return with_signs(from_long_codes(row.tables + uint(book), codes, odd_scales(scales & 15u, scales >> 4, unit)),
                      signs);
}

levels decode_iq3(bool is_xxs, row_ref row, int group) {
    const block_ref b = block_of(row, group, 8u, is_xxs ? 98u : 110u);
    const uvec2 words = UVEC2(b.body, b.g);
    uvec4 low = bytes_of(words.x), high = bytes_of(words.y);
    uint signs, scale;
    if (is_xxs) {
        const uint rest = U32(b.body, 16 + b.g);
        signs = even_signs(fields_of(rest, 7, 127u)), scale = rest >> 28;
    } else {
        const uint ninths = byte_at(b.body, 64 + b.g);
        low |= fields_of(ninths, 1, 1u) << 8u, high |= fields_of(ninths >> 4, 1, 1u) << 8u;
        signs = two_shorts_at(b.g < 6 ? b.body : b.head, b.g < 6 ? 36 + 2 * b.g : 2 * b.g - 11);
        scale = short_at(b.head, 5 + (b.g >> 2)) >> (b.g & 3) * 4 & 15u;
    }
    const address book = row.tables + uint(is_xxs ? TABLE_IQ3_XXS : TABLE_IQ3_S);
    const vec2 scales = odd_scales(scale, scale, half_at(b.head, 0) * (is_xxs ? 0.25f : 1.0f));
    return with_signs(make_levels(from_short_codes(book, low), from_short_codes(book, high), scales, 0.0f), signs);
}

/* The table has 8 * codeword + 10, and a negative shift takes two off. */
levels decode_iq1(bool is_m, row_ref row, int group) {
    const block_ref b = block_of(row, group, 8u, is_m ? 56u : 50u);
    const uint rest = short_at(b.body, 16 + b.g);
    const uvec4 codes = bytes_of(U32(b.body, b.g)) | fields_of(rest, is_m ? 4 : 3, 7u) << 8u;
    const uvec4 lowered = (is_m ? fields_of(rest >> 3, 4, 1u) : uvec4(rest >> 15)) * (2u * ONES);
    vec2 scale;
    if (is_m) {
        const uvec2 words = UVEC2(b.head, 0);
        const uint unit =
            (words.x >> 12 & 15u) | (words.x >> 24 & 0xf0u) | (words.y >> 4 & 0xf00u) | (words.y >> 16 & 0xf000u);
        const uint both = short_at(b.head, b.g >> 1) >> (b.g & 1) * 6;
        scale = odd_scales(both & 7u, both >> 3 & 7u, unpack_halves(unit).x / 8.0f);
    } else {
        scale = odd_scales(rest >> 12 & 7u, rest >> 12 & 7u, half_at(b.head, 0) / 8.0f);
    }
    const levels w = from_long_codes(row.tables + uint(TABLE_IQ1), codes, scale);
    return make_levels(w.low - lowered.xxyy, w.high - lowered.zzww, scale, 9.0f);
}

/* ---- Two bits or fewer ---- */

/* Of each byte, the digit that multiplying by `powers` brings to the front. */
uvec4 ternary_digits(uvec4 words, uvec4 powers) {
    const uint evens = 0x00ff00ffu;
    return (((words & evens) * powers & evens) * 3u >> 8u & evens) |
           (((words >> 8u & evens) * powers & evens) * 3u & ~evens);
}

uvec4 power_of_three(int k) { return uvec4(k == 4 ? 81u : 0x1b090301u >> 8 * (k & 3) & 255u); }

levels decode_tq1_0(row_ref row, int group) {
    const block_ref b = block_of(row, group, 8u, 54u);
    const bool is_first = b.g < 5;
    const int digit = is_first ? b.g : 2 * (b.g - 5);
    const uvec4 low = ternary_digits(UVEC4(b.body, is_first ? 0 : 2), power_of_three(digit));
    const uvec4 high =
        b.g == 7 ? ternary_digits(uvec4(two_shorts_at(b.head, 0)), uvec4(1u, 3u, 9u, 27u))
                 : ternary_digits(UVEC4(b.body, is_first ? 1 : 2), power_of_three(is_first ? digit : digit + 1));
    return make_levels(low, high, vec2(half_at(b.head, 2)), 1.0f);
}

levels decode_tq2_0(row_ref row, int group) {
    const block_ref b = block_of(row, group, 8u, 66u);
    return from_fields(b.body, b.g >> 2, (b.g & 3) * 2, 3u, vec2(half_at(b.head, 0)), 1.0f);
}

levels decode_q1_0(row_ref row, int group) {
    const block_ref b = block_of(row, group, 4u, 18u);
    const uint bits = U32(b.body, b.g);
    return make_levels(spread_sixteen(bits), spread_sixteen(bits >> 16), vec2(2.0f * half_at(b.head, 0)), 0.5f);
}

uvec4 spread_pairs(uint word) {
    const uvec4 bytes = bytes_of(word);
    return (bytes | bytes << 6u | bytes << 12u | bytes << 18u) & 3u * ONES;
}

levels decode_q2_0(row_ref row, int group) {
    const block_ref b = block_of(row, group, 2u, 18u);
    const uvec2 words = UVEC2(b.body, b.g);
    return make_levels(spread_pairs(words.x), spread_pairs(words.y), vec2(half_at(b.head, 0)), 1.0f);
}

/* ---- Any type. It must be a constant. ---- */

levels decode_levels(int type, row_ref row, int group) {
#if !defined(CACHE_TYPES_ONLY)
    if (type == TYPE_Q4_K || type == TYPE_Q5_K) return decode_q4_k(type == TYPE_Q5_K, row, group);
    if (type == TYPE_Q6_K) return decode_q6_k(row, group);
    if (type == TYPE_Q3_K) return decode_q3_k(row, group);
    if (type == TYPE_Q2_K) return decode_q2_k(row, group);
    if (type == TYPE_MXFP4) return decode_mxfp4(row, group);
    if (type == TYPE_NVFP4) return decode_nvfp4(row, group);
    if (type == TYPE_IQ2_XXS || type == TYPE_IQ2_XS || type == TYPE_IQ2_S) return decode_iq2(type, row, group);
    if (type == TYPE_IQ3_XXS || type == TYPE_IQ3_S) return decode_iq3(type == TYPE_IQ3_XXS, row, group);
    if (type == TYPE_IQ1_S || type == TYPE_IQ1_M) return decode_iq1(type == TYPE_IQ1_M, row, group);
    if (type == TYPE_TQ1_0) return decode_tq1_0(row, group);
    if (type == TYPE_TQ2_0) return decode_tq2_0(row, group);
    if (type == TYPE_Q1_0) return decode_q1_0(row, group);
    if (type == TYPE_Q2_0) return decode_q2_0(row, group);
#endif
    if (type == TYPE_IQ4_NL || type == TYPE_IQ4_XS) return decode_iq4(type == TYPE_IQ4_XS, row, group);
    return decode_small(type, row, group);
}

STRUCT(group_floats) { vec4 quads[8]; };
STRUCT(group_halves) { uvec4 octets[4]; };

vec4 widen_halves(uint first, uint second) {
    const vec2 a = unpack_halves(first), b = unpack_halves(second);
    return vec4(a.x, a.y, b.x, b.y);
}

uvec4 narrow_to_halves(vec4 a, vec4 b) {
    return uvec4(pack_halves(a.x, a.y), pack_halves(a.z, a.w), pack_halves(b.x, b.y), pack_halves(b.z, b.w));
}

vec4 widen_shorts(int type, uint first, uint second) {
    if (type == TYPE_F16) return widen_halves(first, second);
    return vec4(as_float(first << 16), as_float(first & 0xffff0000u), as_float(second << 16),
                as_float(second & 0xffff0000u));
}

/* Each byte goes into the fraction of 2^15, since converting an integer is slow on many GPUs. */
vec4 widen_bytes(uint word) {
    const uint raised = word ^ 128u * ONES, base = 0x47000000u;
    return vec4(as_float(base | (raised << 8 & 0xff00u)), as_float(base | (raised & 0xff00u)),
                as_float(base | (raised >> 8 & 0xff00u)), as_float(base | (raised >> 16 & 0xff00u))) -
           32896.0f;
}

/* Here and below, the weights times `factor`. */
group_floats widen_levels(levels w, float factor) {
    const vec2 scale = w.scale * factor, offset = w.offset * factor;
    group_floats f;
    unrolled_for (int i = 0; i < 4; i++) {
        f.quads[i] = widen_bytes(w.low[i]) * scale.x + offset.x;
        f.quads[4 + i] = widen_bytes(w.high[i]) * scale.y + offset.y;
    }
    return f;
}

group_floats decode_floats(int type, row_ref row, int group, float factor) {
    if (IS_QUANTISED(type)) return widen_levels(decode_levels(type, row, group), factor);
    group_floats f;
    if (type == TYPE_F32) {
        unrolled_for (int i = 0; i < 8; i++) f.quads[i] = VEC4(row.start, 8 * group + i) * factor;
    } else if (type == TYPE_I32) {
        unrolled_for (int i = 0; i < GROUP; i++)
            f.quads[i / 4][i % 4] = float(I32(row.start, GROUP * group + i)) * factor;
    } else {
        unrolled_for (int i = 0; i < 4; i++) {
            const uvec4 words = UVEC4(row.start, 4 * group + i);
            f.quads[2 * i] = widen_shorts(type, words.x, words.y) * factor;
            f.quads[2 * i + 1] = widen_shorts(type, words.z, words.w) * factor;
        }
    }
    return f;
}

group_halves decode_halves(int type, row_ref row, int group) {
    group_halves h;
    if (type == TYPE_F16) {
        unrolled_for (int i = 0; i < 4; i++) h.octets[i] = UVEC4(row.start, 4 * group + i);
        return h;
    }
    const group_floats f = decode_floats(type, row, group, 1.0f);
    unrolled_for (int i = 0; i < 4; i++) h.octets[i] = narrow_to_halves(f.quads[2 * i], f.quads[2 * i + 1]);
    return h;
}

row_ref make_row(address start, address tables, int groups) {
    row_ref row;
    row.start = start, row.tables = tables, row.groups = groups;
    return row;
}
