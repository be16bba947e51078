/* libevent 2.1 refuses an outsize or malformed request by itself, with a page of HTML and no hook to change it. So the
 * page is replaced with the usual error while it waits in the connection's output. */
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <stdlib.h>
#include <string.h>

#include "server/connection.h"

enum { LONGEST_PAGE = 512 };

/* Zero unless the buffer holds just such a page. No reply of Puna's with a status of failure is HTML. */
static long status_of_page(struct evbuffer *output) {
    static const char ending[] = "</BODY></HTML>\n", version[] = "HTTP/1.1 ";
    const size_t length = evbuffer_get_length(output);
    if (length < sizeof ending || length > LONGEST_PAGE) return 0;
    char page[LONGEST_PAGE + 1] = {0};
    struct evbuffer_iovec pieces[4];
    const int count = evbuffer_peek(output, -1, NULL, pieces, PUNA_COUNT(pieces));
    for (size_t i = 0, at = 0; (int)i < count && i < PUNA_COUNT(pieces); at += pieces[i++].iov_len)
        memcpy(page + at, pieces[i].iov_base, pieces[i].iov_len);
    const bool is_page = puna_str_starts(puna_str_of(page), "HTTP/") && puna_str_ends(puna_str_of(page), ending);
    const long status = is_page ? strtol(page + strlen(version), NULL, 10) : 0;
    return status >= HTTP_BADREQUEST ? status : 0;
}

static void on_output(struct evbuffer *output, const struct evbuffer_cb_info *change, void *unused) {
    (void)unused;
    const long status = change->n_added ? status_of_page(output) : 0;
    if (!status) return;
    char message[128], body[256];
    if (status == HTTP_ENTITYTOOLARGE)
        snprintf(message, sizeof message, "a request's body may have %d MiB at most", PUNA_MAX_BODY_BYTES >> 20);
    else if (status == HTTP_NOTIMPLEMENTED)
        snprintf(message, sizeof message, "the method is not known; use GET or POST");
    else
        snprintf(message, sizeof message, "the request is not valid HTTP, or has over %d KiB of headers",
                 PUNA_MAX_HEADER_BYTES >> 10);
    const int length = snprintf(body, sizeof body, "{\"error\":{\"code\":%ld,\"message\":\"%s\",\"type\":\"%s\"}}",
                                status, message, puna_error_type((int)status));
    /* A plain socket keeps the start of its output frozen, and thaws it whenever it writes. */
    evbuffer_unfreeze(output, true);
    evbuffer_drain(output, evbuffer_get_length(output));
    evbuffer_add_printf(output,
                        "HTTP/1.1 %ld Refused\r\nContent-Type: application/json; charset=utf-8\r\n"
                        "Content-Length: %d\r\nConnection: close\r\n\r\n%s",
                        status, length, body);
}

struct bufferevent *puna_httpd_accept(struct event_base *base, void *argument) {
    const puna_httpd *http = argument;
    struct bufferevent *channel =
        http->tls ? puna_tls_accept(base, http->tls) : bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (channel) evbuffer_add_cb(bufferevent_get_output(channel), on_output, NULL);
    return channel;
}
