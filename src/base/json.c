#include "base/json.h"

#include "base/file.h"
#include "base/sniff.h"

enum { LARGEST_FILE = 256 << 20 };

puna_status puna_json_parse(puna_str text, const char *name, json_t **out, puna_error *err) {
    text = puna_str_without_bom(text);
    *out = NULL;
    if (puna_str_starts(text, "\xff\xfe") || puna_str_starts(text, "\xfe\xff"))
        return puna_fail(err, PUNA_ERR_FORMAT, "%s: the text is UTF-16; save it as UTF-8", name);
    json_error_t problem;
    *out = json_loadb(text.length ? text.data : "", text.length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
    if (*out) return PUNA_OK;
    const enum json_error_code code = json_error_code(&problem);
    if (code == json_error_out_of_memory) return puna_fail(err, PUNA_ERR_MEMORY, "out of memory reading %s", name);
    return puna_fail(err, PUNA_ERR_FORMAT, "%s: invalid JSON at line %d, column %d: %s%s", name, problem.line,
                     problem.column, problem.text,
                     code == json_error_premature_end_of_input ? " (it looks cut short)" : "");
}

puna_status puna_json_load(const char *path, json_t **out, puna_error *err) {
    *out = NULL;
    puna_buf text = {0};
    puna_status status = puna_file_read_all(path, LARGEST_FILE, &text, err);
    if (status == PUNA_OK) status = puna_refuse_placeholder(path, puna_buf_str(&text), err);
    if (status == PUNA_OK) status = puna_json_parse(puna_buf_str(&text), path, out, err);
    puna_buf_free(&text);
    if (status != PUNA_OK || json_is_object(*out)) return status;
    json_decref(*out);
    *out = NULL;
    return puna_fail(err, PUNA_ERR_FORMAT, "%s: expected a JSON object", path);
}

puna_str puna_json_str(const json_t *value) {
    return json_is_string(value) ? (puna_str){json_string_value(value), json_string_length(value)} : puna_str_of("");
}
