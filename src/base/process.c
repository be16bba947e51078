#define _DEFAULT_SOURCE
#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#if defined(__APPLE__)
#include <mach-o/dyld.h>
#endif

#include "base/alloc.h"

extern char **environ;

struct puna_process {
    pid_t id;
    int input, output;
};

static bool open_pipe(int ends[2]) {
    return pipe(ends) == 0 && fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0 && fcntl(ends[1], F_SETFD, FD_CLOEXEC) == 0;
}

static void close_end(int *end) {
    if (*end >= 0) close(*end);
    *end = -1;
}

static const char *own_program(char path[PATH_MAX]) {
#if defined(__APPLE__)
    return _NSGetExecutablePath(path, &(uint32_t){PATH_MAX}) == 0 ? path : "";
#else
    /* The real path names the process. The link works even after an upgrade has replaced the file. */
    static const char link[] = "/proc/self/exe";
    return realpath(link, path) ? path : link;
#endif
}

/* Returns the cause of a failure, or zero. */
static int spawn(const char *argument, int input, int output, pid_t *id) {
    char path[PATH_MAX];
    char *const words[] = {"puna", (char *)argument, NULL};
    posix_spawn_file_actions_t actions;
    int cause = posix_spawn_file_actions_init(&actions);
    if (cause) return cause;
    cause = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    if (!cause) cause = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (!cause) cause = posix_spawn(id, own_program(path), &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

puna_status puna_process_start(const char *argument, puna_process **out, puna_error *err) {
    *out = NULL;
    puna_process *process = puna_calloc(1, sizeof *process);
    if (!process) return puna_fail_memory(err);
    int input[2] = {-1, -1}, output[2] = {-1, -1};
    const int cause =
        open_pipe(input) && open_pipe(output) ? spawn(argument, input[0], output[1], &process->id) : errno;
    close_end(&input[0]);
    close_end(&output[1]);
    process->input = input[1];
    process->output = output[0];
    if (cause) {
        process->id = 0;
        puna_process_free(process);
        return puna_fail(err, PUNA_ERR_IO, "cannot start a process: %s", strerror(cause));
    }
    *out = process;
    return PUNA_OK;
}

int64_t puna_process_id(const puna_process *process) { return process->id; }

bool puna_process_write(puna_process *process, puna_str bytes) {
    for (size_t at = 0; at < bytes.length;) {
        const ssize_t count = write(process->input, bytes.data + at, bytes.length - at);
        if (count < 0 && errno != EINTR) return false;
        if (count > 0) at += (size_t)count;
    }
    return true;
}

void puna_process_end_input(puna_process *process) { close_end(&process->input); }

void puna_process_kill(puna_process *process) {
    if (process->id > 0) kill(process->id, SIGKILL);
}

size_t puna_process_read(puna_process *process, void *into, size_t capacity) {
    ssize_t count;
    while ((count = read(process->output, into, capacity)) < 0 && errno == EINTR) continue;
    return count > 0 ? (size_t)count : 0;
}

/* The process stays a zombie until it is freed, so its id cannot pass to another that a late kill would hit. */
int puna_process_wait(puna_process *process) {
    siginfo_t end = {0};
    while (waitid(P_PID, (id_t)process->id, &end, WEXITED | WNOWAIT) != 0 && errno == EINTR) continue;
    return end.si_code == CLD_EXITED ? end.si_status : -end.si_status;
}

void puna_process_free(puna_process *process) {
    if (!process) return;
    puna_process_kill(process);
    while (process->id > 0 && waitpid(process->id, NULL, 0) < 0 && errno == EINTR) continue;
    close_end(&process->input);
    close_end(&process->output);
    puna_free(process);
}

void puna_process_stop_self(void) { kill(getpid(), SIGTERM); }
