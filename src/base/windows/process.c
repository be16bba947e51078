#include "base/process.h"

#include <signal.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/windows/common.h"

enum { PIPE_BYTES = 1 << 16 };

struct puna_process {
    HANDLE handle, input, output;
    DWORD id;
};

static void close_handle(HANDLE *handle) {
    if (*handle) CloseHandle(*handle);
    *handle = NULL;
}

static bool let_inherit(HANDLE handle) {
    return SetHandleInformation(handle, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
}

/* Sockets are inheritable unless made otherwise, so the handles to pass on are listed. Returns a failure's cause. */
static DWORD spawn(const char *argument, HANDLE streams[3], puna_process *process) {
    wchar_t program[LONGEST_PATH], line[256];
    if (!GetModuleFileNameW(NULL, program, LONGEST_PATH)) return GetLastError();
    char words[PUNA_COUNT(line)];
    snprintf(words, sizeof words, "puna %s", argument);
    if (!MultiByteToWideChar(CP_UTF8, 0, words, -1, line, PUNA_COUNT(line))) return GetLastError();

    SIZE_T size = 0;
    InitializeProcThreadAttributeList(NULL, 1, 0, &size);
    STARTUPINFOEXW start = {.StartupInfo = {.cb = sizeof start,
                                            .dwFlags = STARTF_USESTDHANDLES,
                                            .hStdInput = streams[0],
                                            .hStdOutput = streams[1],
                                            .hStdError = streams[2]},
                            .lpAttributeList = puna_malloc(size, 1)};
    if (!start.lpAttributeList || !InitializeProcThreadAttributeList(start.lpAttributeList, 1, 0, &size)) {
        puna_free(start.lpAttributeList);
        return ERROR_NOT_ENOUGH_MEMORY;
    }
    PROCESS_INFORMATION made = {0};
    const bool ok = UpdateProcThreadAttribute(start.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, streams,
                                              (streams[2] ? 3 : 2) * sizeof *streams, NULL, NULL) &&
                    CreateProcessW(program, line, NULL, NULL, TRUE, EXTENDED_STARTUPINFO_PRESENT, NULL, NULL,
                                   &start.StartupInfo, &made);
    const DWORD cause = ok ? 0 : GetLastError();
    DeleteProcThreadAttributeList(start.lpAttributeList);
    puna_free(start.lpAttributeList);
    close_handle(&made.hThread);
    process->handle = made.hProcess;
    process->id = made.dwProcessId;
    return cause;
}

puna_status puna_process_start(const char *argument, puna_process **out, puna_error *err) {
    *out = NULL;
    puna_process *process = puna_calloc(1, sizeof *process);
    if (!process) return puna_fail_memory(err);
    HANDLE streams[3] = {0};
    const HANDLE self = GetCurrentProcess();
    if (!DuplicateHandle(self, GetStdHandle(STD_ERROR_HANDLE), self, &streams[2], 0, TRUE, DUPLICATE_SAME_ACCESS))
        streams[2] = NULL; /* a service has none */
    const bool has_pipes = CreatePipe(&streams[0], &process->input, NULL, PIPE_BYTES) &&
                           CreatePipe(&process->output, &streams[1], NULL, PIPE_BYTES) && let_inherit(streams[0]) &&
                           let_inherit(streams[1]);
    const DWORD cause = has_pipes ? spawn(argument, streams, process) : GetLastError();
    for (size_t i = 0; i < PUNA_COUNT(streams); i++) close_handle(&streams[i]);
    if (cause) {
        puna_process_free(process);
        return puna_fail(err, PUNA_ERR_IO, "cannot start a process: %s", puna_cause_of(cause).text);
    }
    *out = process;
    return PUNA_OK;
}

int64_t puna_process_id(const puna_process *process) { return process->id; }

bool puna_process_write(puna_process *process, puna_str bytes) {
    DWORD count;
    for (size_t at = 0; at < bytes.length; at += count)
        if (!WriteFile(process->input, bytes.data + at, puna_portion(bytes.length - at), &count, NULL)) return false;
    return true;
}

void puna_process_end_input(puna_process *process) { close_handle(&process->input); }

void puna_process_kill(puna_process *process) {
    if (process->handle) TerminateProcess(process->handle, 1);
}

size_t puna_process_read(puna_process *process, void *into, size_t capacity) {
    DWORD count = 0;
    while (ReadFile(process->output, into, puna_portion(capacity), &count, NULL))
        if (count) return count;
    return 0;
}

int puna_process_wait(puna_process *process) {
    DWORD code = 1;
    WaitForSingleObject(process->handle, INFINITE);
    GetExitCodeProcess(process->handle, &code);
    return (int)(code & INT32_MAX); /* an exception's code has the top bit, and is no signal */
}

void puna_process_free(puna_process *process) {
    if (!process) return;
    puna_process_kill(process);
    close_handle(&process->handle);
    close_handle(&process->input);
    close_handle(&process->output);
    puna_free(process);
}

void puna_process_stop_self(void) { raise(SIGTERM); }
