/* Requests to a hub, over one connection where possible. */
#pragma once

#include "base/str.h"

#define PUNA_HTTP_NO_SIZE UINT64_MAX

typedef struct puna_http puna_http;

typedef struct {
    long status;
    uint64_t size;  /* of the whole file, or PUNA_HTTP_NO_SIZE */
    uint64_t start; /* where in the file the body begins */
    bool is_web_page;
    /* Empty where the server gave none. */
    char commit[48];
    char hub_etag[72];   /* what a hub calls the file; the ETag of the store behind it is something else */
    char version[256];   /* ETag and Last-Modified */
    char complaint[256]; /* the hub's words for an error */
    char next_page[2048];
} puna_http_reply;

typedef struct {
    const char *url;
    uint64_t from; /* asks for the file from this byte on; the reply's `start` tells what came */
    bool is_large; /* may wait HF_HUB_DOWNLOAD_TIMEOUT for a byte, not HF_HUB_ETAG_TIMEOUT */
    /* Gets the body of a successful reply in pieces, and nothing while waiting. NULL asks for the headers alone. */
    puna_status (*receive)(void *user, const puna_http_reply *reply, puna_str piece);
    void *user;
    /* JSON to post, or NULL. The reply may then take any time, and `receive` gets its body even after a failure. */
    const char *body;
} puna_http_request;

/* `token`, which may be NULL, goes only to the scheme, host and port of `endpoint`. Both are borrowed. */
puna_status puna_http_create(const char *endpoint, const char *token, puna_http **out, puna_error *err);
/* Follows redirects. Any reply, even "not found", is PUNA_OK. A failure of `receive` is passed on. */
puna_status puna_http_send(puna_http *http, const puna_http_request *request, puna_http_reply *reply, puna_error *err);
void puna_http_free(puna_http *http);

/* Host and port, which is all of a URL that messages show: the rest may hold a password or a signature. */
puna_str puna_url_host(const char *url);
bool puna_url_is_http(const char *url);
/* Appends with percent escapes, keeping the slashes. */
void puna_url_add_path(puna_buf *url, const char *path);
