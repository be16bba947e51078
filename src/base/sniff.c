#include "base/sniff.h"

static bool starts_nocase(puna_str s, const char *prefix) {
    const size_t length = puna_str_of(prefix).length;
    return s.length >= length && puna_str_is_nocase((puna_str){s.data, length}, prefix);
}

puna_status puna_refuse_placeholder(const char *path, puna_str content, puna_error *err) {
    if (content.length == 0) return puna_fail(err, PUNA_ERR_FORMAT, "%s: the file is empty; download it again", path);
    puna_str s = puna_str_without_bom(content);
    while (s.length && (s.data[0] == ' ' || s.data[0] == '\n' || s.data[0] == '\r' || s.data[0] == '\t'))
        s = (puna_str){s.data + 1, s.length - 1};
    if (puna_str_starts(s, "version https://git-lfs"))
        return puna_fail(err, PUNA_ERR_FORMAT,
                         "%s: this is a Git LFS pointer, not the file itself; run 'git lfs pull' in its folder", path);
    if (starts_nocase(s, "<!doctype html") || starts_nocase(s, "<html"))
        return puna_fail(err, PUNA_ERR_FORMAT,
                         "%s: this is a web page, not the file itself; download it again from its direct link "
                         "(on Hugging Face, /resolve/ in place of /blob/)",
                         path);
    return PUNA_OK;
}
