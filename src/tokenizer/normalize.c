/* Steps that rewrite a text. */
#include <string.h>
#include <utf8proc.h>

#include "tokenizer/pipeline.h"

enum { LONGEST_REPLACEMENT = 256, LONGEST_CHARACTER = 4 };

/* With the option set, a match stays, between two copies of the text. */
static void replace(puna_encoder *e, const puna_step *step, puna_str text) {
    puna_buf *out = puna_encoder_buffer(e, step);
    puna_search search = {.regex = step->regex, .text = text};
    size_t done = 0;
    while (puna_encoder_search(e, &search)) {
        const puna_span match = search.match;
        puna_buf_add(out, text.data + done, match.start - done);
        puna_buf_add(out, step->text.data, step->text.length);
        if (step->option) {
            puna_buf_add(out, text.data + match.start, match.end - match.start);
            puna_buf_add(out, step->text.data, step->text.length);
        }
        done = match.end;
    }
    puna_buf_add(out, text.data + done, text.length - done);
    puna_encoder_pass_buffer(e, step);
}

void puna_chain_replace(puna_draft *d, puna_regex *regex, puna_str replacement) {
    if (replacement.length > LONGEST_REPLACEMENT)
        puna_give_up(d, PUNA_ERR_LIMIT, "a replacement is longer than %d bytes", LONGEST_REPLACEMENT);
    puna_chain_step(d, (puna_step){.run = replace, .regex = regex, .text = puna_draft_copy(d, replacement)});
}

static void replace_spaces(puna_encoder *e, const puna_step *step, puna_str text) {
    puna_buf *out = puna_encoder_buffer(e, step);
    char part[1024];
    size_t used = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (used + LONGEST_CHARACTER > sizeof part) {
            puna_buf_add(out, part, used);
            used = 0;
        }
        if (text.data[i] != ' ') {
            part[used++] = text.data[i];
            continue;
        }
        for (size_t at = 0; at < step->text.length; at++) part[used++] = step->text.data[at];
    }
    puna_buf_add(out, part, used);
    puna_encoder_pass_buffer(e, step);
}

void puna_chain_replace_spaces(puna_draft *d, puna_str replacement) {
    if (replacement.length > LONGEST_CHARACTER)
        puna_chain_replace(d, puna_draft_literal(d, puna_str_of(" ")), replacement);
    else
        puna_chain_step(d, (puna_step){.run = replace_spaces, .text = puna_draft_copy(d, replacement)});
}

void puna_chain_delete(puna_draft *d, const char *pattern) {
    puna_chain_replace(d, puna_draft_regex(d, pattern), puna_str_of(""));
}

static void add_prefix(puna_encoder *e, const puna_step *step, puna_str text) {
    const bool present = text.length >= step->text.length && memcmp(text.data, step->text.data, step->text.length) == 0;
    if ((step->option != PUNA_PREFIX_ALWAYS && present) ||
        (step->option == PUNA_PREFIX_IF_MISSING_AT_START && e->begun)) {
        puna_encoder_pass(e, step, text);
        return;
    }
    puna_buf *out = puna_encoder_buffer(e, step);
    puna_buf_add(out, step->text.data, step->text.length);
    puna_buf_add(out, text.data, text.length);
    puna_encoder_pass_buffer(e, step);
}

void puna_chain_prefix(puna_draft *d, puna_str prefix, size_t when) {
    puna_chain_step(d, (puna_step){.run = add_prefix, .text = puna_draft_copy(d, prefix), .option = when});
}

/* utf8proc's own ordering of marks is quadratic, so it is done here, and a mark moves only so far. */
enum { LONGEST_DECOMPOSITION = 32, FARTHEST_MARK_MOVE = 128 };

static void order_last_mark(int32_t *characters, size_t at) {
    const int32_t mark = characters[at];
    const int rank = utf8proc_get_property(mark)->combining_class;
    const size_t farthest = at - PUNA_MIN(at, FARTHEST_MARK_MOVE);
    for (; rank > 0 && at > farthest && utf8proc_get_property(characters[at - 1])->combining_class > rank; at--)
        characters[at] = characters[at - 1];
    characters[at] = mark;
}

static void add_in_form(puna_encoder *e, puna_str text, size_t form, puna_buf *out) {
    const utf8proc_option_t options = UTF8PROC_STABLE | (form & PUNA_NFC ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                                      (form & PUNA_NFKD ? UTF8PROC_COMPAT : 0);
    int32_t *characters = NULL;
    size_t count = 0;
    for (size_t at = 0; at < text.length;) {
        characters = puna_encoder_scratch(e, 0, count + LONGEST_DECOMPOSITION + 1, sizeof *characters);
        if (!characters) return;
        utf8proc_ssize_t added = utf8proc_decompose_char(puna_utf8_next(text, &at), characters + count,
                                                         LONGEST_DECOMPOSITION, options, NULL);
        for (; added > 0; added--) order_last_mark(characters, count++);
    }
    const utf8proc_ssize_t length = utf8proc_reencode(characters, (utf8proc_ssize_t)count, options);
    if (length > 0) puna_buf_add(out, characters, (size_t)length);
}

static size_t skip_while_ascii_is(bool ascii, puna_str text, size_t at) {
    while (at < text.length && ((uint8_t)text.data[at] < 0x80) == ascii) at++;
    return at;
}

/* ASCII is the same in every form, except that its last letter may take the marks that follow. */
static void to_unicode_form(puna_encoder *e, const puna_step *step, puna_str text) {
    puna_buf *out = puna_encoder_buffer(e, step);
    for (size_t done = 0; done < text.length;) {
        const size_t ascii_end = skip_while_ascii_is(true, text, done);
        const size_t start = ascii_end - (ascii_end > done), end = skip_while_ascii_is(false, text, ascii_end);
        puna_buf_add(out, text.data + done, start - done);
        add_in_form(e, puna_str_part(text, start, end), step->option, out);
        done = end;
    }
    puna_encoder_pass_buffer(e, step);
}

void puna_chain_unicode(puna_draft *d, size_t form) {
    puna_chain_step(d, (puna_step){.run = to_unicode_form, .option = form});
}

static void to_lowercase(puna_encoder *e, const puna_step *step, puna_str text) {
    puna_buf *out = puna_encoder_buffer(e, step);
    for (size_t at = 0; at < text.length;) {
        const int32_t character = puna_utf8_next(text, &at);
        puna_utf8_append(out, utf8proc_tolower(character));
        if (character == 0x130) puna_utf8_append(out, 0x307); /* the dotted capital I keeps its dot */
    }
    puna_encoder_pass_buffer(e, step);
}

void puna_chain_lowercase(puna_draft *d) { puna_chain_step(d, (puna_step){.run = to_lowercase}); }

void puna_chain_bert(puna_draft *d, unsigned options) {
    static const char chinese[] = "[\\u3400-\\u4DBF\\u4E00-\\u9FFF\\uF900-\\uFAFF\\x{20000}-\\x{2A6DF}"
                                  "\\x{2A700}-\\x{2B81F}\\x{2B920}-\\x{2CEAF}\\x{2F800}-\\x{2FA1F}]";
    const puna_str space = puna_str_of(" ");
    if (options & PUNA_BERT_CLEAN) {
        puna_chain_delete(d, "[\\x00-\\x08\\v\\f\\x0e-\\x1f\\x7f-\\x9f\\uFFFD\\p{Cf}\\p{Co}]");
        puna_chain_replace(d, puna_draft_regex(d, "(?! )\\s"), space);
    }
    if (options & PUNA_BERT_SPACE_CHINESE)
        puna_chain_step(d,
                        (puna_step){.run = replace, .regex = puna_draft_regex(d, chinese), .text = space, .option = 1});
    if (options & PUNA_BERT_STRIP_ACCENTS) {
        puna_chain_unicode(d, PUNA_NFD);
        puna_chain_delete(d, "\\p{Mn}");
    }
    if (options & PUNA_BERT_LOWERCASE) puna_chain_lowercase(d);
}

/* Printable bytes stand for themselves. The others, in order, take the characters from U+0100. */
int32_t puna_byte_level_character(uint8_t byte) {
    if (byte <= ' ') return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0) return 0x121 + (byte - 0x7f);
    return byte == 0xad ? 0x143 : byte;
}

size_t puna_byte_level_spell(puna_str text, uint8_t *spelled) {
    size_t length = 0;
    for (size_t i = 0; i < text.length; i++) {
        const int32_t character = puna_byte_level_character((uint8_t)text.data[i]);
        if (character >= 0x80) spelled[length++] = (uint8_t)(0xc0 | character >> 6);
        spelled[length++] = (uint8_t)(character < 0x80 ? character : 0x80 | (character & 0x3f));
    }
    return length;
}

static void to_byte_level(puna_encoder *e, const puna_step *step, puna_str text) {
    uint8_t *spelled = puna_encoder_scratch(e, 0, text.length, 2);
    if (!spelled) return;
    puna_buf_add(puna_encoder_buffer(e, step), spelled, puna_byte_level_spell(text, spelled));
    puna_encoder_pass_buffer(e, step);
}

void puna_chain_byte_level(puna_draft *d) {
    d->t->notation.byte_level = true;
    puna_chain_step(d, (puna_step){.run = to_byte_level});
}
