#include "cli/console.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/system.h"
#include "base/terminal.h"

enum { FIRST_BAR_MS = 500, NEXT_BAR_MS = 100, NEXT_LINE_MS = 5000, BAR_COLUMNS = 20 };

/* Control characters other than tab and newline become ^[ and the like. UTF-8 has a second set, from U+0080 to
 * U+009F, which terminals obey too. */
static void write_visibly(FILE *stream, puna_str text) {
    const unsigned char *bytes = (const unsigned char *)text.data;
    for (size_t i = 0; i < text.length; i++) {
        const unsigned char byte = bytes[i], next = i + 1 < text.length ? bytes[i + 1] : 0;
        if (byte == 0xc2 && next >= 0x80 && next < 0xa0)
            fprintf(stream, "<U+%04X>", bytes[++i]);
        else if (byte == '\r' && next == '\n')
            continue;
        else if ((byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7f)
            fprintf(stream, "^%c", byte ^ 0x40);
        else
            fputc(byte, stream);
    }
}

static void erase_bar(puna_console *console) {
    if (console->progress.on_screen) fputs("\r\033[K", stderr);
    console->progress.on_screen = false;
    fflush(stderr);
}

static void report(puna_console *console, const char *label, const char *line) {
    fflush(stdout);
    erase_bar(console);
    FILE *const streams[] = {stderr, console->log_file};
    for (size_t i = 0; i < PUNA_COUNT(streams) && streams[i]; i++) {
        fputs(label, streams[i]);
        write_visibly(streams[i], puna_str_of(line));
        fputc('\n', streams[i]);
        fflush(streams[i]);
    }
}

static void on_log(void *user, puna_log_level level, const char *line) {
    puna_console *console = user;
    if (console->is_terse && level == PUNA_LOG_INFO) return;
    if ((int)level <= console->verbosity) report(console, level == PUNA_LOG_WARNING ? "warning: " : "", line);
}

static bool on_progress(void *user, const char *what, uint64_t done, uint64_t total) {
    puna_console_progress(user, what, done, total, NULL);
    return true;
}

void puna_console_init(puna_console *console) {
    puna_streams_reserve();
    *console = (puna_console){.verbosity = PUNA_LOG_INFO,
                              .stdout_is_terminal = puna_is_terminal(stdout),
                              .stderr_is_terminal = puna_is_terminal(stderr),
                              .reporter = {on_log, on_progress, console}};
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ); /* whole lines, should another process share the stream */
}

puna_status puna_console_open_log(puna_console *console, const char *path, puna_error *err) {
    console->log_file = fopen(path, "a");
    if (!console->log_file) return puna_fail(err, PUNA_ERR_IO, "cannot write the log %s: %s", path, strerror(errno));
    return PUNA_OK;
}

void puna_console_close(puna_console *console) {
    erase_bar(console);
    if (console->log_file) fclose(console->log_file);
}

void puna_console_error(puna_console *console, const puna_error *error) { report(console, "error: ", error->message); }

/* "42% of 1.2 GiB, 35.0 MiB/s" */
static void describe_progress(const puna_console *console, uint64_t total, const char *unit, puna_buf *out) {
    const uint64_t done = console->progress.last_done;
    const double seconds = (double)(console->progress.shown_ns - console->progress.started_ns) / 1e9;
    const uint64_t rate = (uint64_t)((double)(done - console->progress.first_done) / seconds);
    if (total) puna_buf_printf(out, "%d%% of ", (int)(100 * (double)done / (double)total));
    if (unit)
        puna_buf_printf(out, "%" PRIu64 " %s", total ? total : done, unit);
    else
        puna_buf_printf(out, "%s, %s/s", puna_size(total ? total : done).text, puna_size(rate).text);
}

static void draw_bar(puna_console *console, double fraction, puna_str figures) {
    /* The line must not wrap, or the next one would not replace it. The label gives way first. */
    const int room = puna_terminal_width(stderr) - BAR_COLUMNS - (int)figures.length - 5;
    if (room < 0) return;
    puna_str label = puna_str_of(console->progress.what);
    label.length = PUNA_MIN(label.length, (size_t)room);
    fputc('\r', stderr);
    write_visibly(stderr, label);
    fputs(" [", stderr);
    for (int i = 0; i < BAR_COLUMNS; i++) fputc(i < (int)(fraction * BAR_COLUMNS) ? '#' : '.', stderr);
    fprintf(stderr, "] %s\033[K", figures.data);
    fflush(stderr);
    console->progress.on_screen = true;
}

static bool progress_is_due(const puna_console *console, int64_t now) {
    const int64_t since_ms = (now - PUNA_MAX(console->progress.shown_ns, console->progress.started_ns)) / 1000000;
    if (!console->stderr_is_terminal) return since_ms >= NEXT_LINE_MS;
    return since_ms >= (console->progress.shown_ns ? NEXT_BAR_MS : FIRST_BAR_MS);
}

void puna_console_progress(puna_console *console, const char *what, uint64_t done, uint64_t total, const char *unit) {
    if (console->verbosity < PUNA_LOG_INFO) return;
    if (total && done >= total) {
        puna_console_end_progress(console);
        return;
    }
    const int64_t now = puna_now_ns();
    const bool is_same_work = strncmp(what, console->progress.what, sizeof console->progress.what - 1) == 0;
    if (!is_same_work || done < console->progress.last_done) {
        puna_console_end_progress(console);
        snprintf(console->progress.what, sizeof console->progress.what, "%s", what);
        console->progress.first_done = done;
        console->progress.started_ns = now;
    }
    console->progress.last_done = done;
    if (!progress_is_due(console, now)) return;

    console->progress.shown_ns = now;
    puna_buf figures = {0};
    if (!console->stderr_is_terminal) puna_buf_printf(&figures, "%s: ", what);
    describe_progress(console, total, unit, &figures);
    if (console->stderr_is_terminal)
        draw_bar(console, total ? (double)done / (double)total : 0, puna_buf_str(&figures));
    else
        report(console, "", puna_buf_str(&figures).data);
    puna_buf_free(&figures);
}

void puna_console_end_progress(puna_console *console) {
    erase_bar(console);
    memset(&console->progress, 0, sizeof console->progress);
}

void puna_console_write(puna_console *console, puna_str text) {
    erase_bar(console);
    if (console->stdout_is_terminal)
        write_visibly(stdout, text);
    else if (text.length)
        fwrite(text.data, 1, text.length, stdout);
}

void puna_console_write_aside(puna_console *console, puna_str text) {
    if (text.length == 0 || console->verbosity < PUNA_LOG_INFO) return;
    const bool dims = console->stderr_is_terminal && !puna_environment("NO_COLOR");
    fflush(stdout);
    erase_bar(console);
    if (dims) fputs("\033[2m", stderr);
    write_visibly(stderr, text);
    if (dims) fputs("\033[22m", stderr);
    fflush(stderr);
}

puna_status puna_console_flush(puna_error *err) {
    if (fflush(stdout) != 0) return puna_fail(err, PUNA_ERR_IO, "cannot write the output: %s", strerror(errno));
    return ferror(stdout) ? puna_fail(err, PUNA_ERR_IO, "cannot write the output") : PUNA_OK;
}
