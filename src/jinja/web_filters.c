/* Filters for HTML and URLs. */
#include <string.h>

#include "jinja/builtin.h"
#include "jinja/print.h"

static bool starts(j_text text, const char *prefix) { return puna_str_starts(j_bytes(text), prefix); }
static bool ends(j_text text, const char *suffix) { return puna_str_ends(j_bytes(text), suffix); }
static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }

/* ---- striptags ---- */

static j_text without_spans(j_vm *vm, j_text text, const char *opener, const char *closer) {
    const size_t start = vm->out.used;
    for (size_t from; (from = puna_j_find(vm, text, j_literal(opener), 0)) != SIZE_MAX;) {
        const size_t to = puna_j_find(vm, text, j_literal(closer), from);
        if (to == SIZE_MAX) break;
        puna_j_write(vm, j_sub(text, 0, from));
        text = j_from(text, to + strlen(closer));
    }
    puna_j_write(vm, text);
    return puna_j_take(vm, start);
}

/* The character of a reference such as "#39" or "amp", or zero. Of HTML's names, only the common ones are known. */
static int32_t referenced(j_vm *vm, j_text name) {
    static const struct {
        const char *name;
        int32_t c;
    } names[] = {{"amp", '&'},    {"lt", '<'},       {"gt", '>'},       {"quot", '"'},
                 {"apos", '\''},  {"nbsp", 0xa0},    {"copy", 0xa9},    {"laquo", 0xab},
                 {"raquo", 0xbb}, {"ndash", 0x2013}, {"mdash", 0x2014}, {"hellip", 0x2026}};
    for (size_t i = 0; i < PUNA_COUNT(names); i++)
        if (puna_str_is(j_bytes(name), names[i].name)) return names[i].c;
    const bool is_hex = starts(name, "#x") || starts(name, "#X");
    int64_t code;
    if (!starts(name, "#") || !puna_j_read_int(vm, j_from(name, is_hex ? 2 : 1), is_hex ? 16 : 10, &code)) return 0;
    return code > 0 && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? (int32_t)code : 0xfffd;
}

static j_value strip_tags(j_vm *vm, const j_call *call) {
    enum { LONGEST_REFERENCE = 12 };
    j_text text = without_spans(vm, without_spans(vm, puna_j_str(vm, call->self), "<!--", "-->"), "<", ">");
    text = puna_j_join(vm, j_literal(" "), puna_j_split_words(vm, text));
    const size_t start = vm->out.used;
    for (size_t i = 0; i < text.length; i++) {
        const char *end =
            text.data[i] == '&' ? memchr(text.data + i, ';', PUNA_MIN(text.length - i, LONGEST_REFERENCE)) : NULL;
        const int32_t c = end ? referenced(vm, j_sub(text, i + 1, (size_t)(end - text.data))) : 0;
        if (c) {
            puna_j_write_char(vm, c, puna_j_origin(text, i));
            i = (size_t)(end - text.data);
        } else {
            puna_j_write(vm, j_sub(text, i, i + 1));
        }
    }
    return j_string(puna_j_take(vm, start));
}

/* ---- urlencode and xmlattr ---- */

static void write_encoded(j_vm *vm, j_value value, bool in_query) {
    const j_text text = puna_j_str(vm, value);
    for (size_t i = 0; i < text.length; i++) {
        const char c = text.data[i];
        if (puna_j_digit_value(c) < 36 || is_one_of(c, in_query ? "_.-~" : "_.-~/")) {
            puna_j_write(vm, j_sub(text, i, i + 1));
        } else {
            puna_j_writef(vm, puna_j_origin(text, i), in_query && c == ' ' ? "+" : "%%%02X", (unsigned)(uint8_t)c);
        }
    }
}

static j_value url_encode(j_vm *vm, const j_call *call) {
    const j_value value = call->self;
    const size_t start = vm->out.used;
    j_list pairs = {0};
    if (value.kind == J_DICT || value.kind == J_LIST) {
        pairs = value.kind == J_DICT ? puna_j_view(vm, value.dict, J_ITEMS) : *value.list;
    } else {
        write_encoded(vm, value, false);
    }
    for (size_t i = 0; i < pairs.count; i++) {
        const j_list pair = puna_j_iterate(vm, pairs.items[i]);
        if (pair.count != 2) puna_j_fail(vm, "'urlencode' takes a string, a dict or pairs");
        if (i > 0) j_put(vm, "&");
        write_encoded(vm, pair.items[0], true);
        j_put(vm, "=");
        write_encoded(vm, pair.items[1], true);
    }
    return j_string(puna_j_take(vm, start));
}

static void write_attribute(j_vm *vm, j_value name, j_value value) {
    j_put(vm, " ");
    puna_j_write(vm, puna_j_escape(vm, name).text);
    j_put(vm, "=\"");
    puna_j_write(vm, puna_j_escape(vm, value).text);
    j_put(vm, "\"");
}

static j_value xml_attributes(j_vm *vm, const j_call *call) {
    if (call->self.kind != J_DICT) puna_j_fail_type(vm, call->self, "a dict");
    const size_t start = vm->out.used;
    for (size_t i = 0; i < call->self.dict->count; i++) {
        const j_entry entry = call->self.dict->entries[i];
        j_spend(vm, 1);
        if (entry.value.kind == J_NONE || entry.value.kind == J_UNDEFINED) continue;
        const j_text name = puna_j_as_text(vm, entry.key);
        for (size_t j = 0; j < name.length; j++)
            if (is_one_of(name.data[j], " \t\n\r\f\v/>="))
                puna_j_fail(vm, "'%.*s' cannot name an attribute", PUNA_STR_ARG(name));
        write_attribute(vm, entry.key, entry.value);
    }
    const j_text text = puna_j_take(vm, start);
    return j_string(puna_j_truth(j_or(call->arg[0], j_bool(true))) || text.length == 0 ? text : j_from(text, 1));
}

/* ---- urlize ---- */

static j_text up_to(j_text text, const char *any_of) {
    size_t length = 0;
    while (length < text.length && !is_one_of(text.data[length], any_of)) length++;
    return j_sub(text, 0, length);
}

static bool is_host(j_text host) {
    for (size_t i = 0; i < host.length; i++)
        if (puna_j_digit_value(host.data[i]) >= 36 && !is_one_of(host.data[i], "_%-.") && !(host.data[i] & 0x80))
            return false;
    return host.length > 1 && host.data[0] != '.' && !ends(host, ".");
}

/* What goes before the word to make it a link, or NULL if it is none. */
static const char *link_prefix(j_text word) {
    static const char *const domains[] = {".com", ".net", ".int", ".edu", ".gov", ".org", ".info", ".mil"};
    const size_t scheme = starts(word, "http://") ? 7 : starts(word, "https://") ? 8 : 0;
    const j_text host = up_to(j_from(word, scheme), ":/?#"), user = up_to(word, "@");
    if (is_host(host) && (scheme || starts(host, "www."))) return scheme ? "" : "https://";
    for (size_t i = 0; is_host(host) && i < PUNA_COUNT(domains); i++)
        if (ends(host, domains[i])) return "https://";
    if (user.length == 0 || user.length == word.length) return NULL;
    const j_text server = j_from(word, user.length + 1);
    if (!is_host(server) || up_to(server, ".").length == server.length) return NULL;
    return starts(word, "mailto:") || up_to(word, ":").length == word.length ? "mailto:" : NULL;
}

static void write_link(j_vm *vm, const j_call *call, j_text word, const char *prefix) {
    const bool is_mail = prefix[0] == 'm';
    if (is_mail && starts(word, prefix)) word = j_from(word, strlen(prefix));
    j_put(vm, "<a href=\"");
    j_put(vm, prefix);
    puna_j_write(vm, word);
    j_put(vm, "\"");
    if (!is_mail) {
        j_text rel = j_literal(puna_j_truth(call->arg[1]) ? "nofollow noopener " : "noopener ");
        if (j_given(call->arg[3])) rel = puna_j_concat(vm, rel, puna_j_as_text(vm, call->arg[3]));
        const j_list words = puna_j_split_words(vm, rel);
        write_attribute(vm, j_word("rel"),
                        j_string(puna_j_join(vm, j_literal(" "), puna_j_sorted(vm, words, words, false))));
        if (puna_j_truth(call->arg[2])) write_attribute(vm, j_word("target"), call->arg[2]);
    }
    j_put(vm, ">");
    const size_t shown =
        is_mail ? word.length : puna_j_char_offset(vm, word, (size_t)j_int_or(vm, call->arg[0], INT32_MAX));
    puna_j_write(vm, j_sub(word, 0, shown));
    j_put(vm, shown < word.length ? "...</a>" : "</a>");
}

/* Brackets and punctuation around a link are no part of it, but for those that close its own brackets. */
static void write_word(j_vm *vm, const j_call *call, j_text word) {
    j_text middle = word;
    while (starts(middle, "(") || starts(middle, "&lt;")) middle = j_from(middle, starts(middle, "(") ? 1 : 4);
    const size_t start = word.length - middle.length;
    int64_t open = 0;
    for (size_t i = 0; i < middle.length; i++) open += (middle.data[i] == '(') - (middle.data[i] == ')');
    while (ends(middle, ".") || ends(middle, ",") || ends(middle, "&gt;") || (ends(middle, ")") && open++ < 0))
        middle.length -= ends(middle, "&gt;") ? 4 : 1;
    const char *prefix = link_prefix(middle);
    puna_j_write(vm, prefix ? j_sub(word, 0, start) : word);
    if (!prefix) return;
    write_link(vm, call, middle, prefix);
    puna_j_write(vm, j_from(word, start + middle.length));
}

static j_value urlize(j_vm *vm, const j_call *call) {
    const j_text text = puna_j_escape(vm, call->self).text;
    const j_list words = puna_j_split_words(vm, text);
    const size_t start = vm->out.used;
    size_t written = 0;
    j_spend(vm, 4 * text.length);
    for (size_t i = 0; i < words.count; i++) {
        const j_text word = words.items[i].text;
        puna_j_write(vm, j_sub(text, written, (size_t)(word.data - text.data)));
        write_word(vm, call, word);
        written = (size_t)(word.data - text.data) + word.length;
    }
    puna_j_write(vm, j_from(text, written));
    return j_string(puna_j_take(vm, start));
}

const j_builtin puna_j_web_filters[] = {
    {"striptags", strip_tags, "", 0},
    {"urlencode", url_encode, "", 0},
    {"xmlattr", xml_attributes, "autospace?", 0},
    {"urlize", urlize, "trim_url_limit? nofollow? target? rel?", 0},
    {0},
};
