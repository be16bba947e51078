#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE
#include "base/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"

void puna_streams_reserve(void) {
    for (int handle = STDIN_FILENO; handle <= STDERR_FILENO; handle++)
        if (fcntl(handle, F_GETFD) < 0) open("/dev/null", O_RDONLY);
}

bool puna_is_terminal(FILE *stream) { return isatty(fileno(stream)); }

int puna_terminal_width(FILE *stream) {
    struct winsize size;
    return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

bool puna_stdin_wait(int milliseconds) {
#if defined(__APPLE__) /* its poll does not work on devices */
    fd_set inputs;
    FD_ZERO(&inputs);
    FD_SET(STDIN_FILENO, &inputs);
    struct timeval limit = {milliseconds / 1000, milliseconds % 1000 * 1000};
    return select(STDIN_FILENO + 1, &inputs, NULL, NULL, milliseconds < 0 ? NULL : &limit) > 0;
#else
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    return poll(&input, 1, milliseconds) > 0;
#endif
}

/* A shell with job control gives each pipeline a process group, which its first command leads. */
bool puna_is_in_typed_pipeline(void) {
    const pid_t group = getpgrp(), parents_group = getpgid(getppid());
    return group != getpid() && group != parents_group && getsid(0) == getsid(getppid());
}

puna_status puna_stdin_read_all(size_t limit, puna_buf *out, puna_error *err) {
    for (size_t total = 0; total <= limit;) {
        char chunk[16384];
        const ssize_t length = read(STDIN_FILENO, chunk, sizeof chunk);
        if (length > 0) {
            puna_buf_add(out, chunk, (size_t)length);
            total += (size_t)length;
        } else if (length == 0 || errno == EBADF) { /* nohup leaves it open for writing only */
            return out->failed ? puna_fail_memory(err) : PUNA_OK;
        } else if (errno == EAGAIN || errno == EINTR) {
            puna_stdin_wait(-1);
        } else {
            return puna_fail(err, PUNA_ERR_IO, "cannot read standard input: %s", strerror(errno));
        }
    }
    return puna_fail(err, PUNA_ERR_LIMIT, "standard input is longer than the limit of %s", puna_size(limit).text);
}

/* A signal handler has nowhere else to write. */
static volatile sig_atomic_t interrupted;

static void note_interrupt(int number) {
    (void)number;
    interrupted = 1;
}

void puna_interrupt_catch(void) {
    /* A write that waits for a slow terminal must go on, not fail. */
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
}

bool puna_interrupt_take(void) {
    if (!interrupted) return false;
    interrupted = 0;
    return true;
}

void puna_sleep_seconds(int seconds) { sleep((unsigned)seconds); }

char *puna_state_path(const char *name) {
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    char *path = NULL;
    if (state && state[0] == '/')
        path = puna_format("%s/puna/%s", state, name);
    else if (home && home[0] == '/')
        path = puna_format("%s/.local/state/puna/%s", home, name);
    if (!path) return NULL;
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700); /* a failure shows when the file is opened */
        *slash = '/';
    }
    return path;
}
