#include "server/guard.h"

#include <string.h>

static bool is_same_secret(puna_str given, puna_str secret) {
    volatile size_t difference = given.length ^ secret.length;
    for (size_t i = 0; i < given.length; i++) difference |= (uint8_t)(given.data[i] ^ secret.data[i % secret.length]);
    return difference == 0;
}

static puna_str bearer_token(const char *authorization) {
    const size_t scheme = strcspn(authorization, " ");
    if (!puna_str_is_nocase((puna_str){authorization, scheme}, "Bearer")) return puna_str_of(authorization);
    return puna_str_of(authorization + scheme + strspn(authorization + scheme, " "));
}

bool puna_guard_has_key(const puna_server_config *config, const char *authorization, const char *api_key) {
    const puna_str offered[] = {bearer_token(authorization ? authorization : ""), puna_str_of(api_key ? api_key : "")};
    bool found = config->api_keys.count == 0;
    for (size_t k = 0; k < config->api_keys.count; k++)
        for (size_t i = 0; i < PUNA_COUNT(offered); i++)
            found |= is_same_secret(offered[i], puna_str_of(config->api_keys.items[k]));
    return found;
}

static const char *without_scheme(const char *origin) {
    const char *mark = strstr(origin, "://");
    return mark ? mark + strlen("://") : origin;
}

static puna_str without_port(const char *host) {
    return (puna_str){host, host[0] == '[' ? strcspn(host, "]") : strcspn(host, ":")};
}

/* Browsers keep these names and addresses from being pointed anywhere else. */
static bool is_local_name(puna_str name) {
    return puna_str_is_nocase(name, "localhost") || puna_str_ends(name, ".localhost") ||
           puna_str_is(name, "127.0.0.1") || puna_str_is(name, "[::1");
}

bool puna_guard_allows_origin(const puna_server_config *config, const char *origin, const char *host) {
    if (!origin || (host && puna_str_is_nocase(puna_str_of(without_scheme(origin)), host))) return true;
    for (size_t i = 0; i < config->origins.count; i++) {
        const char *allowed = config->origins.items[i];
        if (strcmp(allowed, "*") == 0 || puna_str_is_nocase(puna_str_of(origin), allowed)) return true;
        if (strcmp(allowed, "localhost") == 0 && is_local_name(without_port(without_scheme(origin)))) return true;
    }
    return config->api_keys.count > 0 && config->origins.count == 0;
}

bool puna_guard_allows_host(const puna_server_config *config, const char *host) {
    if (!host || config->api_keys.count > 0) return true;
    const puna_str name = without_port(host);
    if (is_local_name(name) || host[0] == '[' || strspn(host, "0123456789.") >= name.length) return true;
    for (size_t i = 0; i < config->hosts.count; i++)
        if (puna_str_is_nocase(name, config->hosts.items[i])) return true;
    for (size_t i = 0; i < config->origins.count; i++) {
        const char *allowed = config->origins.items[i];
        if (strcmp(allowed, "*") == 0 || puna_str_equal(name, without_port(without_scheme(allowed)))) return true;
    }
    return false;
}
