#define _DEFAULT_SOURCE
#include "base/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/str.h"

static int open_socket(int family) {
#if defined(__APPLE__)
    const int handle = socket(family, SOCK_STREAM, 0);
    if (handle < 0) return -1;
    fcntl(handle, F_SETFD, FD_CLOEXEC);
    fcntl(handle, F_SETFL, O_NONBLOCK);
    return handle;
#else
    return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
#endif
}

/* -1, with errno, on failure. */
static int listen_at(const struct sockaddr *address, socklen_t size) {
    const int handle = open_socket(address->sa_family), on = 1;
    if (handle < 0) return -1;
    if (address->sa_family != AF_UNIX) {
        setsockopt(handle, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
        setsockopt(handle, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on); /* connections inherit it */
    }
    if (bind(handle, address, size) == 0 && listen(handle, SOMAXCONN) == 0) return handle;
    const int cause = errno;
    close(handle);
    errno = cause;
    return -1;
}

static bool is_dead_socket(const struct sockaddr_un *address) {
    struct stat about;
    if (lstat(address->sun_path, &about) != 0 || !S_ISSOCK(about.st_mode)) return false;
    const int probe = open_socket(AF_UNIX);
    if (probe < 0) return false;
    const bool is_dead = connect(probe, (const struct sockaddr *)address, sizeof *address) && errno == ECONNREFUSED;
    close(probe);
    return is_dead;
}

static puna_status listen_on_path(const char *path, puna_listener *out, puna_error *err) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "%.200s: a socket's path may have %zu bytes at most", path,
                         sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path));
    if (is_dead_socket(&address)) unlink(path);
    out->handle = listen_at((const struct sockaddr *)&address, sizeof address);
    return out->handle >= 0 ? PUNA_OK : puna_fail(err, PUNA_ERR_IO, "cannot listen on %s: %s", path, strerror(errno));
}

static void describe(puna_listener *listener) {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {.v6 = {0}};
    socklen_t size = sizeof address;
    getsockname(listener->handle, &address.any, &size);
    const bool is_v4 = address.any.sa_family == AF_INET;
    listener->port = ntohs(is_v4 ? address.v4.sin_port : address.v6.sin6_port);
    listener->is_loopback =
        is_v4 ? ntohl(address.v4.sin_addr.s_addr) >> 24 == 127 : IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr);
}

puna_status puna_listen(const char *host, int port, puna_listener *out, puna_error *err) {
    *out = (puna_listener){.handle = -1};
    if (puna_str_ends(puna_str_of(host), ".sock")) return listen_on_path(host, out, err);

    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *found;
    const int code = getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (code) return puna_fail(err, PUNA_ERR_IO, "cannot listen on '%.200s': %s", host, gai_strerror(code));
    int cause = 0;
    /* A port that is taken must not be shared with its owner by way of the name's other address. */
    for (const struct addrinfo *a = found; a && out->handle < 0 && cause != EADDRINUSE; a = a->ai_next) {
        out->handle = listen_at(a->ai_addr, a->ai_addrlen);
        cause = errno;
    }
    freeaddrinfo(found);
    if (out->handle < 0)
        return puna_fail(err, PUNA_ERR_IO, "cannot listen on %.200s, port %d: %s; choose another with %s", host, port,
                         strerror(cause), cause == EADDRNOTAVAIL ? "--host" : "--port");
    describe(out);
    return PUNA_OK;
}

void puna_prepare_to_serve(void) {
    signal(SIGPIPE, SIG_IGN);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
    files.rlim_cur = files.rlim_max;
#if defined(__APPLE__) /* its hard limit is infinity, which it may refuse as a soft one */
    if (files.rlim_cur > OPEN_MAX) files.rlim_cur = OPEN_MAX;
#endif
    setrlimit(RLIMIT_NOFILE, &files);
}
