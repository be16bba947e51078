#include "base/base64.h"

#include <string.h>

#include "base/alloc.h"

static const char alphabet[64] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static bool decode(puna_str text, bool is_loose, puna_buf *out) {
    enum { FOREIGN = 255, BLANK = 254 };
    uint8_t digits[256], block[1024];
    memset(digits, FOREIGN, sizeof digits);
    for (size_t i = 0; i < sizeof alphabet; i++) digits[(uint8_t)alphabet[i]] = (uint8_t)i;
    if (is_loose) {
        digits['-'] = digits['+'];
        digits['_'] = digits['/'];
        digits[' '] = digits['\t'] = digits['\r'] = digits['\n'] = BLANK;
    }
    unsigned bits = 0, n_bits = 0;
    size_t held = 0;
    for (size_t i = 0; i < text.length && text.data[i] != '='; i++) {
        const uint8_t digit = digits[(uint8_t)text.data[i]];
        if (digit == FOREIGN) return false;
        if (digit == BLANK) continue;
        bits = bits << 6 | digit;
        n_bits += 6;
        if (n_bits < 8) continue;
        n_bits -= 8;
        block[held++] = (uint8_t)(bits >> n_bits);
        if (held < sizeof block) continue;
        puna_buf_add(out, block, held);
        held = 0;
    }
    if (held) puna_buf_add(out, block, held);
    return true;
}

bool puna_base64_decode(puna_str text, puna_buf *out) { return decode(text, false, out); }
bool puna_base64_decode_loosely(puna_str text, puna_buf *out) { return decode(text, true, out); }

void puna_base64_encode(puna_str bytes, puna_buf *out) {
    for (size_t at = 0; at < bytes.length; at += 3) {
        const size_t taken = PUNA_MIN(bytes.length - at, 3);
        uint32_t bits = 0;
        char text[4] = {'=', '=', '=', '='};
        for (size_t i = 0; i < taken; i++) bits |= (uint32_t)(uint8_t)bytes.data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i <= taken; i++) text[i] = alphabet[bits >> (18 - 6 * i) & 63];
        puna_buf_add(out, text, sizeof text);
    }
}
