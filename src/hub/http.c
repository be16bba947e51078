#include "hub/http.h"

#define CURL_DISABLE_TYPECHECK /* its macros would hide the functions that are bound below */
#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/system.h"

/* libcurl brings thirty other libraries with it. Loading it on demand spares every run from a local file their
 * start-up time and memory. */
#define CURL_LIBRARY PUNA_LIBRARY_FILE("curl", "4")
#define CURL_FUNCTIONS(X) \
    X(curl_easy_init) \
    X(curl_easy_setopt) X(curl_easy_perform) X(curl_easy_getinfo) X(curl_easy_strerror) X(curl_easy_cleanup)
#define SET(http, option, value) ((http)->call.curl_easy_setopt)((http)->curl, (option), (value))

enum { MAX_REDIRECTS = 10, LONGEST_WAIT_SECONDS = 3600 };

struct puna_http {
    struct {
        CURL_FUNCTIONS(PUNA_FUNCTION_POINTER)
    } call;
    CURL *curl;
    const char *endpoint, *token;
    char problem[CURL_ERROR_SIZE];

    /* The request in flight. */
    const puna_http_request *request;
    puna_http_reply *reply;
    puna_status received;
    uint64_t linked_size;
    char etag[72];
    bool hop_is_hub;
};

static puna_str origin_of(const char *url) {
    const char *scheme_end = strstr(url, "://");
    const char *authority = scheme_end ? scheme_end + 3 : url;
    return (puna_str){url, (size_t)(authority - url) + strcspn(authority, "/?#")};
}

puna_str puna_url_host(const char *url) {
    const puna_str origin = origin_of(url);
    size_t start = origin.length;
    while (start > 0 && url[start - 1] != '/' && url[start - 1] != '@') start--;
    return (puna_str){url + start, origin.length - start};
}

bool puna_url_is_http(const char *url) {
    const puna_str scheme = {url, strcspn(url, ":")};
    return (puna_str_is_nocase(scheme, "http") || puna_str_is_nocase(scheme, "https")) &&
           strncmp(url + scheme.length, "://", 3) == 0 && puna_url_host(url).length > 0;
}

void puna_url_add_path(puna_buf *url, const char *path) {
    for (const char *c = path; *c; c++) {
        const bool is_letter = (*c | 0x20) >= 'a' && (*c | 0x20) <= 'z';
        if (is_letter || strchr("0123456789/-_.~", *c))
            puna_buf_add(url, c, 1);
        else
            puna_buf_printf(url, "%%%02X", (unsigned char)*c);
    }
}

static void copy_etag(char *into, size_t capacity, const char *value) {
    if (strncmp(value, "W/", 2) == 0) value += 2;
    if (*value == '"') value++;
    snprintf(into, capacity, "%.*s", (int)strcspn(value, "\""), value);
}

static uint64_t number_in(const char *text) {
    return *text >= '0' && *text <= '9' ? strtoull(text, NULL, 10) : PUNA_HTTP_NO_SIZE;
}

/* <URL>; rel="next", among other links. */
static void copy_next_page(puna_http_reply *reply, const char *links) {
    const char *relation = strstr(links, "rel=\"next\""), *url = NULL;
    for (const char *c = links; relation && c < relation; c++)
        if (*c == '<') url = c + 1;
    if (url) snprintf(reply->next_page, sizeof reply->next_page, "%.*s", (int)strcspn(url, ">"), url);
}

static void read_header(puna_http *http, puna_str name, const char *value) {
    puna_http_reply *reply = http->reply;
    const bool is_etag = puna_str_is_nocase(name, "etag");
    if (is_etag) copy_etag(http->etag, sizeof http->etag, value);
    if (is_etag || puna_str_is_nocase(name, "last-modified")) {
        const size_t used = strlen(reply->version);
        snprintf(reply->version + used, sizeof reply->version - used, "%s", value);
    } else if (puna_str_is_nocase(name, "content-length") && reply->status == 200) {
        reply->size = number_in(value);
    } else if (puna_str_is_nocase(name, "content-range") && reply->status == 206) {
        reply->start = number_in(value + strcspn(value, "0123456789"));
    } else if (puna_str_is_nocase(name, "content-type")) {
        reply->is_web_page = strncmp(value, "text/html", strlen("text/html")) == 0;
    } else if (puna_str_is_nocase(name, "link")) {
        copy_next_page(reply, value);
    } else if (puna_str_is_nocase(name, "x-repo-commit")) {
        snprintf(reply->commit, sizeof reply->commit, "%s", value);
        http->hop_is_hub = true;
    } else if (puna_str_is_nocase(name, "x-linked-etag")) {
        copy_etag(reply->hub_etag, sizeof reply->hub_etag, value);
    } else if (puna_str_is_nocase(name, "x-linked-size")) {
        http->linked_size = number_in(value);
    } else if (puna_str_is_nocase(name, "x-error-message")) {
        snprintf(reply->complaint, sizeof reply->complaint, "%s", value);
    }
}

/* What a hub says of a file outlasts its redirect to the store. The rest is of one reply alone. */
static void start_hop(puna_http *http, long status) {
    puna_http_reply *reply = http->reply;
    reply->status = status;
    reply->size = PUNA_HTTP_NO_SIZE;
    reply->start = 0;
    reply->is_web_page = http->hop_is_hub = false;
    reply->version[0] = reply->next_page[0] = http->etag[0] = '\0';
}

static size_t on_header(char *data, size_t size, size_t count, void *user) {
    char line[4096];
    snprintf(line, sizeof line, "%.*s", (int)(size * count), data);
    line[strcspn(line, "\r\n")] = '\0';
    const char *colon = strchr(line, ':');
    if (strncmp(line, "HTTP/", 5) == 0)
        start_hop(user, strtol(line + strcspn(line, " "), NULL, 10));
    else if (colon)
        read_header(user, (puna_str){line, (size_t)(colon - line)}, colon + 1 + strspn(colon + 1, " \t"));
    return size * count;
}

static bool deliver(puna_http *http, puna_str piece) {
    if (http->request->receive && http->received == PUNA_OK)
        http->received = http->request->receive(http->request->user, http->reply, piece);
    return http->received == PUNA_OK;
}

static size_t on_body(char *data, size_t size, size_t count, void *user) {
    puna_http *http = user;
    const bool is_wanted = http->reply->status == 200 || http->reply->status == 206 || http->request->body;
    return !is_wanted || deliver(http, (puna_str){data, size * count}) ? size * count : 0;
}

static int on_tick(void *user, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent) {
    (void)to_get, (void)got, (void)to_send, (void)sent;
    return !deliver(user, puna_str_of(""));
}

/* The curl program and Python read these variables; libcurl does not. */
static void choose_certificates(puna_http *http) {
    static const char *const variables[] = {"REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE"}; /* last wins */
    for (size_t i = 0; i < PUNA_COUNT(variables); i++)
        if (puna_environment(variables[i])) SET(http, CURLOPT_CAINFO, puna_environment(variables[i]));
    if (puna_environment("SSL_CERT_DIR")) SET(http, CURLOPT_CAPATH, puna_environment("SSL_CERT_DIR"));
}

puna_status puna_http_create(const char *endpoint, const char *token, puna_http **out, puna_error *err) {
    static const char *const names[] = {CURL_FUNCTIONS(PUNA_FUNCTION_NAME) NULL};
    *out = NULL;
    puna_http *http = puna_calloc(1, sizeof *http);
    puna_status status = http ? puna_library_bind(CURL_LIBRARY, names, &http->call, err) : puna_fail_memory(err);
    if (status == PUNA_OK) http->curl = http->call.curl_easy_init();
    if (status == PUNA_OK && !http->curl) status = puna_fail(err, PUNA_ERR_IO, "libcurl cannot start");
    if (status != PUNA_OK) {
        puna_free(http);
        return status;
    }
    http->endpoint = endpoint;
    http->token = token;
    SET(http, CURLOPT_USERAGENT, "puna");
    SET(http, CURLOPT_ERRORBUFFER, http->problem);
    SET(http, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    SET(http, CURLOPT_BUFFERSIZE, 512L << 10);
    SET(http, CURLOPT_LOW_SPEED_LIMIT, 1L);
    SET(http, CURLOPT_HEADERFUNCTION, on_header);
    SET(http, CURLOPT_HEADERDATA, http);
    SET(http, CURLOPT_WRITEFUNCTION, on_body);
    SET(http, CURLOPT_WRITEDATA, http);
    SET(http, CURLOPT_XFERINFOFUNCTION, on_tick);
    SET(http, CURLOPT_XFERINFODATA, http);
    SET(http, CURLOPT_NOPROGRESS, 0L);
    choose_certificates(http);
    *out = http;
    return PUNA_OK;
}

static long seconds_to_wait(bool is_large) {
    const char *given = puna_environment(is_large ? "HF_HUB_DOWNLOAD_TIMEOUT" : "HF_HUB_ETAG_TIMEOUT");
    const long seconds = given ? strtol(given, NULL, 10) : 0;
    if (seconds > 0) return PUNA_MIN(seconds, LONGEST_WAIT_SECONDS);
    return is_large ? 30 : 10;
}

static puna_status send_one(puna_http *http, const char *url, puna_error *err) {
    if (!puna_url_is_http(url))
        return puna_fail(err, PUNA_ERR_IO, "%.*s sent an address that is neither http nor https",
                         PUNA_STR_ARG(puna_url_host(http->endpoint)));
    const bool sends_token = http->token && puna_str_equal(origin_of(url), origin_of(http->endpoint));
    SET(http, CURLOPT_HTTPAUTH, sends_token ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    CURLcode code = SET(http, CURLOPT_XOAUTH2_BEARER, sends_token ? http->token : NULL);
    if (code == CURLE_OK) code = SET(http, CURLOPT_URL, url);
    http->problem[0] = '\0';
    start_hop(http, 0);
    if (code == CURLE_OK) code = http->call.curl_easy_perform(http->curl);
    if (http->received != PUNA_OK || code == CURLE_OK) return http->received;
    return puna_fail(
        err, PUNA_ERR_IO, "the connection to %.*s failed: %s%s", PUNA_STR_ARG(puna_url_host(url)),
        http->problem[0] ? http->problem : http->call.curl_easy_strerror(code),
        code == CURLE_PEER_FAILED_VERIFICATION ? " (to trust another authority, name its file in CURL_CA_BUNDLE)" : "");
}

/* Redirects are followed here, since which of them libcurl sends a token to depends on its version. */
puna_status puna_http_send(puna_http *http, const puna_http_request *request, puna_http_reply *reply, puna_error *err) {
    *reply = (puna_http_reply){0};
    http->request = request;
    http->reply = reply;
    http->received = PUNA_OK;
    http->linked_size = PUNA_HTTP_NO_SIZE;
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", request->from);
    SET(http, CURLOPT_RANGE, request->from ? range : NULL);
    SET(http, request->receive ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    SET(http, CURLOPT_CONNECTTIMEOUT, seconds_to_wait(request->is_large));
    SET(http, CURLOPT_LOW_SPEED_TIME, request->body ? 0L : seconds_to_wait(request->is_large));
    char content_type[] = "Content-Type: application/json";
    struct curl_slist headers = {content_type, NULL};
    SET(http, CURLOPT_HTTPHEADER, request->body ? &headers : NULL);
    if (request->body) SET(http, CURLOPT_POSTFIELDS, request->body);

    const char *url = request->url;
    char *redirect = NULL;
    puna_status status = PUNA_OK;
    for (int hop = 0; status == PUNA_OK; hop++) {
        status = send_one(http, url, err);
        const char *next = NULL;
        (http->call.curl_easy_getinfo)(http->curl, CURLINFO_REDIRECT_URL, &next);
        if (status != PUNA_OK || !next) break;
        if (!request->receive && reply->hub_etag[0] && http->linked_size != PUNA_HTTP_NO_SIZE) {
            /* All is known, and a signed address may be good for GET alone. */
            start_hop(http, 200);
            reply->size = http->linked_size;
            break;
        }
        puna_free(redirect);
        url = redirect = puna_strdup(next);
        if (!redirect) status = puna_fail_memory(err);
        if (hop == MAX_REDIRECTS)
            status = puna_fail(err, PUNA_ERR_IO, "%.*s redirects without end", PUNA_STR_ARG(puna_url_host(next)));
    }
    puna_free(redirect);
    if (!reply->hub_etag[0] && http->hop_is_hub) memcpy(reply->hub_etag, http->etag, sizeof reply->hub_etag);
    return status;
}

void puna_http_free(puna_http *http) {
    if (http) http->call.curl_easy_cleanup(http->curl);
    puna_free(http);
}
