/* From tokens to text. */
#include <stdlib.h>
#include <string.h>

#include "tokenizer/pipeline.h"

enum { ALPHABET_END = 0x144 };

/* The byte that each character of GPT-2's alphabet stands for; -1 for other characters. */
typedef struct {
    int16_t bytes[ALPHABET_END];
} alphabet;

static bool has_at(puna_str text, size_t at, puna_str part) {
    return part.length > 0 && text.length - at >= part.length && text.data[at] == part.data[0] &&
           memcmp(text.data + at, part.data, part.length) == 0;
}

/* Each of these writers puts at most one byte more than the spelling has into `out`, and returns how many. */

static size_t write_as_is(puna_str spelling, char *out) {
    if (spelling.length > 0) memcpy(out, spelling.data, spelling.length);
    return spelling.length;
}

static size_t write_byte_level(const alphabet *letters, puna_str spelling, char *out) {
    const uint8_t *text = (const uint8_t *)spelling.data;
    size_t length = 0;
    for (size_t at = 0; at < spelling.length; at++) {
        size_t character = text[at] < 0x80 ? text[at] : ALPHABET_END;
        if ((text[at] & 0xe0) == 0xc0 && at + 1 < spelling.length) {
            character = (text[at] & 0x1fu) << 6 | (text[at + 1] & 0x3fu);
            at++;
        }
        if (character >= ALPHABET_END || letters->bytes[character] < 0) return write_as_is(spelling, out);
        out[length++] = (char)letters->bytes[character];
    }
    return length;
}

static size_t write_with_spaces(puna_str space, puna_str spelling, char *out) {
    size_t length = 0;
    for (size_t at = 0; at < spelling.length; length++) {
        const bool is_space = has_at(spelling, at, space);
        out[length] = (char)(is_space ? ' ' : spelling.data[at]);
        at += is_space ? space.length : 1;
    }
    return length;
}

static size_t write_word_piece(const puna_notation *notation, puna_str spelling, char *out) {
    static const char *const tight[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    if (has_at(spelling, 0, notation->continuation))
        return write_as_is(puna_str_part(spelling, notation->continuation.length, spelling.length), out);
    for (size_t i = 0; notation->tight_punctuation && i < PUNA_COUNT(tight); i++)
        if (puna_str_starts(spelling, tight[i])) return write_as_is(spelling, out);
    out[0] = ' ';
    return 1 + write_as_is(spelling, out + 1);
}

/* The N that pads a short group of bases is no part of the text. */
static size_t write_dna(puna_str spelling, char *out) {
    spelling.length -= strlen(PUNA_DNA_MARK);
    while (puna_str_ends(spelling, "N")) spelling.length--;
    return write_as_is(spelling, out);
}

/* The value of <0xNN>, or -1. */
static long byte_in(puna_str spelling) {
    if (spelling.length != 6 || !puna_str_starts(spelling, "<0x") || spelling.data[5] != '>') return -1;
    char *end;
    const long value = strtol(spelling.data + 1, &end, 16);
    return end == spelling.data + 5 ? value : -1;
}

static size_t write_piece(const puna_tokenizer *t, const alphabet *letters, size_t token, char *out) {
    const puna_notation *notation = &t->notation;
    const puna_str spelling = t->spellings[token];
    const uint8_t traits = t->traits[token];
    if (traits & PUNA_TOKEN_UNUSED) return 0;
    if (notation->dna && spelling.length > strlen(PUNA_DNA_MARK) && puna_str_ends(spelling, PUNA_DNA_MARK))
        return write_dna(spelling, out);
    if (traits & PUNA_TOKEN_CONTROL) return write_as_is(spelling, out);
    if (notation->byte_tokens && byte_in(spelling) >= 0) {
        out[0] = (char)byte_in(spelling);
        return 1;
    }
    if (notation->byte_level && !(traits & PUNA_TOKEN_ADDED)) return write_byte_level(letters, spelling, out);
    if (notation->continuation.length > 0) return write_word_piece(notation, spelling, out);
    return write_with_spaces(notation->space, spelling, out);
}

void puna_draft_pieces(puna_draft *d) {
    puna_tokenizer *t = d->t;
    size_t room = 0;
    for (size_t token = 0; token < t->size; token++) room += t->spellings[token].length + 1;
    if (room > UINT32_MAX) puna_give_up(d, PUNA_ERR_LIMIT, "the tokens have more than 4 GiB of text");
    t->pieces = puna_draft_alloc(d, room, 1);
    t->piece_starts = puna_draft_alloc(d, t->size + 1, sizeof *t->piece_starts);
    if (!t->pieces || !t->piece_starts) return;

    alphabet letters;
    for (size_t character = 0; character < ALPHABET_END; character++) letters.bytes[character] = -1;
    for (int16_t byte = 0; byte < 256; byte++) letters.bytes[puna_byte_level_character((uint8_t)byte)] = byte;
    for (size_t token = 0; token < t->size; token++) {
        const uint32_t start = t->piece_starts[token];
        t->piece_starts[token + 1] = start + (uint32_t)write_piece(t, &letters, token, t->pieces + start);
    }
}

puna_str puna_tokenizer_piece(const puna_tokenizer *tokenizer, puna_token token) {
    if (token < 0 || (size_t)token >= tokenizer->size) return puna_str_of("");
    const uint32_t *starts = tokenizer->piece_starts + token;
    return (puna_str){tokenizer->pieces + starts[0], starts[1] - starts[0]};
}

/* Adds the held bytes and `bytes`, and holds what may still become a character. */
static void add_bytes(puna_detokenizer *state, puna_str bytes, puna_buf *out) {
    for (; state->n_pending > 0 && bytes.length > 0; bytes = puna_str_part(bytes, 1, bytes.length)) {
        const size_t length = state->n_pending + 1u;
        state->pending[length - 1] = (uint8_t)bytes.data[0];
        state->n_pending = (uint8_t)puna_utf8_repair((puna_str){(const char *)state->pending, length}, true, out);
        memmove(state->pending, state->pending + length - state->n_pending, state->n_pending);
    }
    if (bytes.length == 0) return;
    state->n_pending = (uint8_t)puna_utf8_repair(bytes, true, out);
    memcpy(state->pending, bytes.data + bytes.length - state->n_pending, state->n_pending);
}

void puna_detokenize(const puna_tokenizer *tokenizer, puna_detokenizer *state, puna_token token, puna_buf *out) {
    const bool control = puna_tokenizer_is_control(tokenizer, token);
    puna_str piece = puna_tokenizer_piece(tokenizer, token);
    if (piece.length == 0 || (control && !state->show_control)) return;
    if (state->at_start && !control && tokenizer->notation.leading_space && piece.data[0] == ' ')
        piece = puna_str_part(piece, 1, piece.length);
    state->at_start = false;
    add_bytes(state, piece, out);
}

void puna_detokenize_end(puna_detokenizer *state, puna_buf *out) {
    puna_utf8_repair((puna_str){(const char *)state->pending, state->n_pending}, false, out);
    state->n_pending = 0;
}
