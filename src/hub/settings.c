#include "hub/settings.h"

#include <string.h>

#include "base/file.h"
#include "base/system.h"
#include "hub/digest.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
#define PUBLIC_HUB "https://huggingface.co"

enum { LONGEST_NAME = 96, LARGEST_TOKEN_FILE = 16 << 10 };

/* Containers and service files hand over a leading ~ as it was written. */
static const char *path_in(puna_lookup *lookup, const char *variable, const char *below) {
    const char *path = puna_environment(variable), *home = puna_environment("HOME");
    if (!path) return NULL;
    const bool is_in_home = home && path[0] == '~' && (path[1] == '/' || !path[1]);
    return puna_lookup_text(lookup, "%s%s%s", is_in_home ? home : "", path + is_in_home, below);
}

static const char *path_in_hub_home(puna_lookup *lookup, const char *name) {
    const char *home = path_in(lookup, "HF_HOME", "");
    if (!home) home = path_in(lookup, "XDG_CACHE_HOME", "/huggingface");
    if (!home) home = path_in(lookup, "HOME", "/.cache/huggingface");
    return home ? puna_lookup_text(lookup, "%s/%s", home, name) : NULL;
}

static bool is_name(const char *name, size_t length) { return length > 0 && length <= LONGEST_NAME && name[0] != '.'; }

static puna_status read_reference(puna_lookup *lookup, const char *given) {
    /* As copied from a browser, or from the command that the hub shows for Ollama. */
    static const char *const prefixes[] = {"https://", "huggingface.co/", "hf.co/"};
    const char *user = given;
    for (size_t i = 0; i < PUNA_COUNT(prefixes); i++)
        if (puna_str_starts(puna_str_of(user), prefixes[i])) user += strlen(prefixes[i]);
    const size_t user_length = strspn(user, NAME_CHARACTERS);
    const char *name = user + user_length + (user[user_length] == '/');
    const size_t name_length = strspn(name, NAME_CHARACTERS);
    const char *rest = name + name_length + (name[name_length] == '/');
    if (!is_name(user, user_length) || !is_name(name, name_length) || (*rest && *rest != ':'))
        return puna_fail(lookup->err, PUNA_ERR_ARGUMENT,
                         "'%.200s' is not of the form user/repo or user/repo:quant, as on the Hugging Face hub; to run "
                         "a local model use -m",
                         given);
    lookup->repo = puna_lookup_text(lookup, "%.*s/%.*s", (int)user_length, user, (int)name_length, name);
    lookup->folder = puna_lookup_text(lookup, "models--%.*s--%.*s", (int)user_length, user, (int)name_length, name);
    if (*rest && rest[1] && !puna_str_is_nocase(puna_str_of(rest), ":latest")) lookup->tag = rest + 1;
    return PUNA_OK;
}

/* The name keeps its percent escapes. `repo`, which messages show, has neither the password nor the query. */
static puna_status read_url(puna_lookup *lookup, const char *url) {
    const puna_str host = puna_url_host(url);
    const char *path = host.data + host.length, *end = path + strcspn(path, "?#"), *name = end;
    while (name > path && name[-1] != '/') name--;
    lookup->file = puna_lookup_text(lookup, "%.*s", (int)(end - name), name);
    if (!puna_url_is_http(url) || !puna_is_inner_path(lookup->file))
        return puna_fail(lookup->err, PUNA_ERR_ARGUMENT, "--model-url must be the http or https address of a file");
    lookup->repo = puna_lookup_text(lookup, "%.*s", (int)(name - 1 - host.data), host.data);
    lookup->url_start = puna_lookup_text(lookup, "%.*s", (int)(name - url), url);
    lookup->url_end = end;
    puna_hex digest;
    PUNA_TRY(puna_digest_name(url, &digest, lookup->err));
    lookup->folder = puna_lookup_text(lookup, ".url--%s", digest.text);
    return puna_settings_read_cache(lookup);
}

puna_status puna_settings_read(puna_lookup *lookup, const puna_hub_request *request) {
    if (request->url) return read_url(lookup, request->url);
    PUNA_TRY(read_reference(lookup, request->repo));
    lookup->file = request->file;
    if (lookup->file && !puna_is_inner_path(lookup->file))
        return puna_fail(lookup->err, PUNA_ERR_ARGUMENT,
                         "'%.200s' is not a path inside a repository; for a local model use -m", lookup->file);
    return puna_settings_read_cache(lookup);
}

puna_status puna_settings_read_cache(puna_lookup *lookup) {
    static const char *const variables[] = {"LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"};
    for (size_t i = 0; i < PUNA_COUNT(variables) && !lookup->cache; i++)
        lookup->cache = path_in(lookup, variables[i], "");
    if (!lookup->cache) lookup->cache = path_in_hub_home(lookup, "hub");
    if (lookup->cache) return PUNA_OK;
    return puna_fail(lookup->err, PUNA_ERR_IO, "there is no home folder to keep models in; set HF_HUB_CACHE");
}

static bool is_switched_on(const char *variable) {
    static const char *const words[] = {"1", "on", "yes", "true"};
    const char *value = puna_environment(variable);
    for (size_t i = 0; value && i < PUNA_COUNT(words); i++)
        if (puna_str_is_nocase(puna_str_of(value), words[i])) return true;
    return false;
}

bool puna_settings_offline(const puna_hub_request *request) {
    return request->offline || is_switched_on("HF_HUB_OFFLINE");
}

static const char *trimmed(puna_lookup *lookup, puna_str text, const char *unwanted) {
    text = puna_str_without_bom(text);
    while (text.length && strchr(unwanted, text.data[0])) text.data++, text.length--;
    while (text.length && strchr(unwanted, text.data[text.length - 1])) text.length--;
    return puna_lookup_text(lookup, "%.*s", (int)text.length, text.data);
}

static puna_status read_token(puna_lookup *lookup, const char *given) {
    const char *origin = given ? "--hf-token" : "HF_TOKEN";
    if (!given) given = puna_environment("HF_TOKEN");
    puna_buf text = {0};
    if (!given) {
        origin = path_in(lookup, "HF_TOKEN_PATH", "");
        if (!origin) origin = path_in_hub_home(lookup, "token");
        if (!origin || is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return PUNA_OK;
        if (puna_file_read_all(origin, LARGEST_TOKEN_FILE, &text, NULL) != PUNA_OK) puna_buf_truncate(&text, 0);
    }
    const char *token = trimmed(lookup, given ? puna_str_of(given) : puna_buf_str(&text), " \t\r\n");
    puna_buf_free(&text);
    for (const unsigned char *c = (const unsigned char *)token; *c; c++)
        if (*c <= ' ' || *c > '~')
            return puna_fail(lookup->err, PUNA_ERR_ARGUMENT,
                             "the token in %s holds a space or another character that no token has; copy it again",
                             origin);
    lookup->token = *token ? token : NULL;
    return PUNA_OK;
}

puna_status puna_settings_read_network(puna_lookup *lookup, const puna_hub_request *request) {
    const char *variable = puna_environment("MODEL_ENDPOINT") ? "MODEL_ENDPOINT" : "HF_ENDPOINT";
    const char *endpoint = puna_environment(variable);
    lookup->endpoint = endpoint ? trimmed(lookup, puna_str_of(endpoint), "/ \t\r\n") : PUBLIC_HUB;
    if (!puna_url_is_http(lookup->endpoint))
        return puna_fail(lookup->err, PUNA_ERR_ARGUMENT, "%s must be an address such as " PUBLIC_HUB, variable);
    return read_token(lookup, request->token);
}
