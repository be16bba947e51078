#include "cli/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/file.h"
#include "base/terminal.h"

enum { MAX_TEXT_BYTES = 64 << 20, REPLACEMENT = 0xfffd };

static bool means_stdin(const char *path) { return strcmp(path, "-") == 0; }

puna_status puna_text_read_bytes(const char *path, puna_buf *out, puna_error *err) {
    if (means_stdin(path)) return puna_stdin_read_all(MAX_TEXT_BYTES, out, err);
    return puna_file_read_all(path, MAX_TEXT_BYTES, out, err);
}

static void add_character(puna_buf *out, int32_t code) {
    utf8proc_uint8_t bytes[4];
    puna_buf_add(out, bytes, (size_t)utf8proc_encode_char(code, bytes));
}

void puna_text_add_valid(puna_buf *out, puna_str text, const char *name, const puna_reporter *reporter) {
    size_t invalid = 0;
    for (size_t at = 0; at < text.length;) {
        int32_t code;
        const utf8proc_ssize_t length =
            utf8proc_iterate((const utf8proc_uint8_t *)text.data + at, (utf8proc_ssize_t)(text.length - at), &code);
        add_character(out, length > 0 ? code : REPLACEMENT);
        invalid += length <= 0;
        at += length > 0 ? (size_t)length : 1;
    }
    if (invalid) puna_log(reporter, PUNA_LOG_WARNING, "%s is not UTF-8: %zu of its bytes became U+FFFD", name, invalid);
}

static int32_t utf16_unit(puna_str text, size_t at) {
    const unsigned char *bytes = (const unsigned char *)text.data;
    if (at + 1 >= text.length) return REPLACEMENT;
    return bytes[0] == 0xfe ? bytes[at] << 8 | bytes[at + 1] : bytes[at + 1] << 8 | bytes[at];
}

/* `text` starts with its byte order mark. Windows PowerShell saves redirected output this way. */
static void add_utf16(puna_buf *out, puna_str text) {
    for (size_t at = 2; at < text.length; at += 2) {
        const int32_t unit = utf16_unit(text, at), next = utf16_unit(text, at + 2);
        const bool is_pair = (unit & 0xfc00) == 0xd800 && (next & 0xfc00) == 0xdc00;
        if (is_pair) {
            add_character(out, 0x10000 + ((unit & 0x3ff) << 10 | (next & 0x3ff)));
            at += 2;
        } else {
            add_character(out, (unit & 0xf800) == 0xd800 ? REPLACEMENT : unit);
        }
    }
}

static void tidy_line_ends(puna_buf *text, size_t from) {
    size_t kept = from;
    for (size_t at = from; at < text->length; at++)
        if (text->data[at] != '\r' || text->data[at + 1] != '\n') text->data[kept++] = text->data[at];
    if (kept > from && text->data[kept - 1] == '\n') kept--;
    puna_buf_truncate(text, kept);
}

static puna_status decode(puna_str bytes, const char *name, const puna_reporter *reporter, puna_buf *out,
                          puna_error *err) {
    const size_t start = out->length;
    if (puna_str_starts(bytes, "\xff\xfe") || puna_str_starts(bytes, "\xfe\xff"))
        add_utf16(out, bytes);
    else if (!memchr(bytes.data, '\0', bytes.length))
        puna_text_add_valid(out, puna_str_without_bom(bytes), name, reporter);
    else
        return puna_fail(err, PUNA_ERR_FORMAT, "%s holds binary data; give plain text in UTF-8", name);
    if (out->failed) return puna_fail_memory(err);
    tidy_line_ends(out, start);
    return PUNA_OK;
}

puna_status puna_text_read(const char *path, const puna_reporter *reporter, puna_buf *out, puna_error *err) {
    puna_buf bytes = {0};
    puna_status status = puna_text_read_bytes(path, &bytes, err);
    if (status == PUNA_OK)
        status = decode(puna_buf_str(&bytes), means_stdin(path) ? "standard input" : path, reporter, out, err);
    puna_buf_free(&bytes);
    return status;
}

puna_status puna_text_check_jinja(const char *path, const puna_buf *text, puna_error *err) {
    if (strchr(puna_buf_str(text).data, '{')) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "%.200s holds no Jinja; name a file with a chat template", path);
}

/* Returns how many bytes at the start of `text` stand for the one in `*byte`. */
static size_t read_escape(const char *text, char *byte) {
    static const char letters[] = "nrt'\"\\", meanings[] = "\n\r\t'\"\\";
    *byte = text[0];
    if (text[0] != '\\' || !text[1]) return 1;
    const char *letter = strchr(letters, text[1]);
    if (letter) {
        *byte = meanings[letter - letters];
        return 2;
    }
    if (text[1] != 'x' || !isxdigit((unsigned char)text[2]) || !isxdigit((unsigned char)text[3])) return 1;
    const char digits[] = {text[2], text[3], '\0'};
    *byte = (char)strtol(digits, NULL, 16);
    return 4;
}

void puna_text_expand_escapes(puna_buf *text) {
    size_t kept = 0;
    for (size_t at = 0; at < text->length;) {
        char byte;
        at += read_escape(text->data + at, &byte);
        text->data[kept++] = byte;
    }
    puna_buf_truncate(text, kept);
}
