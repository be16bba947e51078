/* Sockets that accept connections. */
#pragma once

#include "base/error.h"

#if defined(_WIN32)
typedef intptr_t puna_socket;
#else
typedef int puna_socket;
#endif

typedef struct {
    puna_socket handle; /* non-blocking; the caller closes it */
    int port;           /* the one that it got; 0 for a Unix socket */
    bool is_loopback;
} puna_listener;

/* A host that ends in ".sock" is the path of a Unix socket, which may replace one that nothing listens on. Port 0
 * takes any that is free. */
puna_status puna_listen(const char *host, int port, puna_listener *out, puna_error *err);

/* For a program that serves: a write to a closed connection fails instead of ending the process, and as many files
 * may be open as the system allows. */
void puna_prepare_to_serve(void);
