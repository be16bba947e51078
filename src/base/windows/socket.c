#include "base/socket.h"

#include <stdio.h>
#include <winsock2.h>
#include <ws2tcpip.h>

#include "base/windows/common.h"

/* Returns the cause of a failure, or zero. */
static int listen_at(const struct addrinfo *address, puna_listener *out) {
    const SOCKET handle =
        WSASocketW(address->ai_family, SOCK_STREAM, 0, NULL, 0, WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT);
    if (handle == INVALID_SOCKET) return WSAGetLastError();
    const BOOL on = TRUE;
    /* Here SO_REUSEADDR would let another program take the port while it is in use. */
    setsockopt(handle, SOL_SOCKET, SO_EXCLUSIVEADDRUSE, (const char *)&on, sizeof on);
    setsockopt(handle, IPPROTO_TCP, TCP_NODELAY, (const char *)&on, sizeof on); /* connections inherit it */
    SOCKADDR_INET bound = {0};
    if (ioctlsocket(handle, (long)FIONBIO, &(u_long){1}) != 0 ||
        bind(handle, address->ai_addr, (int)address->ai_addrlen) != 0 || listen(handle, SOMAXCONN) != 0 ||
        getsockname(handle, (struct sockaddr *)&bound, &(int){sizeof bound}) != 0) {
        const int cause = WSAGetLastError();
        closesocket(handle);
        return cause;
    }
    const bool is_v4 = bound.si_family == AF_INET;
    out->handle = (puna_socket)handle;
    out->port = ntohs(is_v4 ? bound.Ipv4.sin_port : bound.Ipv6.sin6_port);
    out->is_loopback =
        is_v4 ? ntohl(bound.Ipv4.sin_addr.s_addr) >> 24 == 127 : IN6_IS_ADDR_LOOPBACK(&bound.Ipv6.sin6_addr);
    return 0;
}

puna_status puna_listen(const char *host, int port, puna_listener *out, puna_error *err) {
    *out = (puna_listener){.handle = -1};
    if (puna_str_ends(puna_str_of(host), ".sock"))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "Puna has no Unix sockets on Windows; give --host an address");

    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *found;
    int cause = getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (cause)
        return puna_fail(err, PUNA_ERR_IO, "cannot listen on '%.200s': %s", host, puna_cause_of((DWORD)cause).text);
    for (const struct addrinfo *a = found; a; a = a->ai_next) {
        cause = listen_at(a, out);
        /* A port that is taken must not be shared with its owner by way of the name's other address. */
        if (!cause || cause == WSAEADDRINUSE || cause == WSAEACCES) break;
    }
    freeaddrinfo(found);
    if (out->handle != -1) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_IO, "cannot listen on %.200s, port %d: %s; choose another with %s", host, port,
                     puna_cause_of((DWORD)cause).text, cause == WSAEADDRNOTAVAIL ? "--host" : "--port");
}

/* A failure shows when the first socket is made. */
void puna_prepare_to_serve(void) { WSAStartup(MAKEWORD(2, 2), &(WSADATA){0}); }
