#include "base/windows/terminal.h"

#include <fcntl.h>
#include <io.h>
#include <stdlib.h>
#include <wchar.h>

#include "base/alloc.h"
#include "base/system.h"
#include "base/windows/common.h"

enum { POLL_MS = 5, CTRL_D = 4, CTRL_Z = 26 };

static HANDLE handle_of(FILE *stream) {
    return _fileno(stream) < 0 ? INVALID_HANDLE_VALUE : (HANDLE)_get_osfhandle(_fileno(stream));
}

/* The console outlives the program, and the shell expects it as it was. */
static struct {
    HANDLE screen;
    DWORD mode;
    UINT code_page;
} before;

static void restore_console(void) {
    fflush(NULL);
    if (!before.screen) return;
    SetConsoleMode(before.screen, before.mode);
    SetConsoleOutputCP(before.code_page);
}

static volatile LONG catches_interrupts, interrupted;

/* Runs on a thread of its own. */
static BOOL WINAPI on_control(DWORD event) {
    if (event == CTRL_C_EVENT && catches_interrupts) {
        InterlockedExchange(&interrupted, 1);
        return TRUE;
    }
    if (before.screen) SetConsoleOutputCP(before.code_page);
    return FALSE;
}

void puna_streams_reserve(void) {
    FILE *const streams[] = {stdin, stdout, stderr};
    for (size_t i = 0; i < PUNA_COUNT(streams); i++)
        if (_fileno(streams[i]) >= 0 || freopen("NUL", i ? "w" : "r", streams[i]))
            _setmode(_fileno(streams[i]), _O_BINARY);
    SetConsoleCtrlHandler(on_control, TRUE);
    const HANDLE screen = handle_of(puna_is_terminal(stdout) ? stdout : stderr);
    if (!GetConsoleMode(screen, &before.mode)) return;
    before.screen = screen;
    before.code_page = GetConsoleOutputCP();
    SetConsoleMode(screen, before.mode | ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    SetConsoleOutputCP(CP_UTF8);
    /* Unbuffered, as a console is by default, the bytes of one character would reach it apart. */
    setvbuf(stdout, NULL, _IOFBF, 1 << 16);
    atexit(restore_console);
}

/* _isatty would take NUL for one. */
bool puna_is_terminal(FILE *stream) { return GetConsoleMode(handle_of(stream), &(DWORD){0}); }

int puna_terminal_width(FILE *stream) {
    CONSOLE_SCREEN_BUFFER_INFO info;
    return GetConsoleScreenBufferInfo(handle_of(stream), &info) ? info.srWindow.Right - info.srWindow.Left + 1 : 80;
}

/* A console's queue also holds keys being released, and changes of focus. */
static bool has_typed_text(HANDLE console) {
    INPUT_RECORD events[64];
    DWORD count;
    if (!PeekConsoleInputW(console, events, PUNA_COUNT(events), &count)) return true;
    for (DWORD i = 0; i < count; i++)
        if (events[i].EventType == KEY_EVENT && events[i].Event.KeyEvent.bKeyDown &&
            events[i].Event.KeyEvent.uChar.UnicodeChar)
            return true;
    return false;
}

static bool has_input(void) {
    const HANDLE input = handle_of(stdin);
    if (puna_is_terminal(stdin)) return has_typed_text(input);
    DWORD waiting;
    return GetFileType(input) != FILE_TYPE_PIPE || !PeekNamedPipe(input, NULL, 0, NULL, &waiting, NULL) || waiting;
}

/* A pipe's handle cannot be waited for. */
bool puna_stdin_wait(int milliseconds) {
    for (const int64_t deadline = puna_now_ns() + (int64_t)milliseconds * 1000000; !has_input(); Sleep(POLL_MS))
        if (milliseconds >= 0 && puna_now_ns() >= deadline) return false;
    return true;
}

/* Windows has no process groups to tell by. */
bool puna_is_in_typed_pipeline(void) { return false; }

/* Only wide reads give what is beyond ASCII. Ctrl-D or Ctrl-Z at the start of a line ends the input. */
static bool read_typed_line(puna_buf *out) {
    wchar_t text[8192];
    DWORD length = 0;
    CONSOLE_READCONSOLE_CONTROL keys = {.nLength = sizeof keys, .dwCtrlWakeupMask = 1 << CTRL_D};
    fflush(NULL);
    SetLastError(ERROR_SUCCESS);
    const bool is_read = ReadConsoleW(handle_of(stdin), text, PUNA_COUNT(text), &length, &keys);
    /* Ctrl-C ends the read before its handler has run. */
    if (!length && GetLastError() == ERROR_OPERATION_ABORTED)
        for (int i = 0; i < 100 && !interrupted; i++) Sleep(POLL_MS);
    if (!is_read || !length || text[0] == CTRL_D || text[0] == CTRL_Z) return false;
    const wchar_t *end = wmemchr(text, CTRL_D, length);
    puna_buf_add_wide(out, text, end ? (size_t)(end - text) : length);
    return true;
}

bool puna_stdin_read_line(puna_buf *out) {
    if (puna_is_terminal(stdin)) return read_typed_line(out);
    const size_t start = out->length;
    for (int c = 0; c != '\n' && (c = getchar()) != EOF;) puna_buf_add(out, &(char){(char)c}, 1);
    return out->length > start;
}

puna_status puna_stdin_read_all(size_t limit, puna_buf *out, puna_error *err) {
    const bool is_typed = puna_is_terminal(stdin);
    for (const size_t start = out->length; out->length - start <= limit;) {
        char chunk[16384];
        DWORD length = 0;
        if (!is_typed && !ReadFile(handle_of(stdin), chunk, sizeof chunk, &length, NULL) &&
            GetLastError() != ERROR_BROKEN_PIPE)
            return puna_fail_system(err, "read", "standard input");
        if (length) puna_buf_add(out, chunk, length);
        const bool has_more = is_typed ? read_typed_line(out) : length > 0;
        if (out->failed) return puna_fail_memory(err);
        if (!has_more) return PUNA_OK;
    }
    return puna_fail(err, PUNA_ERR_LIMIT, "standard input is longer than the limit of %s", puna_size(limit).text);
}

void puna_interrupt_catch(void) { InterlockedExchange(&catches_interrupts, 1); }

bool puna_interrupt_take(void) { return InterlockedExchange(&interrupted, 0); }

void puna_sleep_seconds(int seconds) { Sleep((DWORD)seconds * 1000); }
