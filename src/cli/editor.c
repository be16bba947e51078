#include "cli/editor.h"

#include <histedit.h>
#include <locale.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/terminal.h"
#include "cli/text.h"

enum { HISTORY_LINES = 1000, PASTE_GAP_MS = 10 };

struct puna_editor {
    EditLine *line;
    History *history;
    char *history_path; /* NULL if none is kept */
    FILE *screen;
    const puna_reporter *reporter;
    bool is_continuing;
};

static const char *prompt_of(EditLine *line) {
    void *user;
    el_get(line, EL_CLIENTDATA, &user);
    const puna_editor *editor = user;
    return editor->is_continuing ? "... " : "> ";
}

/* NULL when out of memory. A file that is missing or unreadable gives an empty history. */
static History *load_history(const char *path) {
    History *lines = history_init();
    if (!lines) return NULL;
    HistEvent event;
    history(lines, &event, H_SETSIZE, HISTORY_LINES);
    history(lines, &event, H_SETUNIQUE, 1);
    if (path) history(lines, &event, H_LOAD, path);
    return lines;
}

/* The file is read afresh, so that chats in two terminals keep each other's lines. libedit makes it private. */
static void remember(puna_editor *editor, const char *text) {
    HistEvent event;
    history(editor->history, &event, H_ENTER, text);
    History *saved = editor->history_path ? load_history(editor->history_path) : NULL;
    if (!saved) return;
    history(saved, &event, H_ENTER, text);
    if (history(saved, &event, H_SAVE, editor->history_path) < 0) {
        puna_log(editor->reporter, PUNA_LOG_WARNING, "cannot save the history in %s", editor->history_path);
        puna_free(editor->history_path);
        editor->history_path = NULL;
    }
    history_end(saved);
}

/* libedit drops what the locale cannot spell, and containers seldom set one. */
static void use_utf8_locale(void) {
    setlocale(LC_CTYPE, "");
    if (MB_CUR_MAX == 1) setlocale(LC_CTYPE, "C.UTF-8");
}

static void configure(puna_editor *editor) {
    el_set(editor->line, EL_CLIENTDATA, editor);
    el_set(editor->line, EL_PROMPT, prompt_of);
    el_set(editor->line, EL_EDITOR, "emacs");
    el_set(editor->line, EL_SIGNAL, 1);
    el_set(editor->line, EL_HIST, history, editor->history);
    /* Keys that people know from their shell. */
    el_set(editor->line, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(editor->line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(editor->line, EL_BIND, "^I", "ed-insert", NULL);
    el_set(editor->line, EL_BIND, "\\e[3~", "ed-delete-next-char", NULL);
    el_set(editor->line, EL_BIND, "\\e[1;5C", "em-next-word", NULL);
    el_set(editor->line, EL_BIND, "\\e[1;5D", "ed-prev-word", NULL);
    el_source(editor->line, NULL);
}

puna_status puna_editor_create(bool keep_history, const puna_reporter *reporter, puna_editor **out, puna_error *err) {
    puna_editor *editor = *out = puna_calloc(1, sizeof *editor);
    if (!editor) return puna_fail_memory(err);
    use_utf8_locale();
    editor->reporter = reporter;
    editor->screen = puna_is_terminal(stdout) ? stdout : stderr;
    editor->history_path = keep_history ? puna_state_path("history") : NULL;
    editor->history = load_history(editor->history_path);
    editor->line = el_init("puna", stdin, editor->screen, stderr);
    if (!editor->history || !editor->line) {
        puna_editor_free(editor);
        *out = NULL;
        return puna_fail_memory(err);
    }
    configure(editor);
    return PUNA_OK;
}

void puna_editor_free(puna_editor *editor) {
    if (!editor) return;
    if (editor->line) el_end(editor->line);
    if (editor->history) history_end(editor->history);
    puna_free(editor->history_path);
    puna_free(editor);
}

/* Ends the message at the line just added, or prepares it for another. */
static bool has_more_lines(puna_buf *message) {
    if (puna_str_ends(puna_buf_str(message), "\\\n")) {
        puna_buf_truncate(message, message->length - 2);
        puna_buf_add_text(message, "\n");
        return true;
    }
    if (puna_stdin_wait(PASTE_GAP_MS)) return true; /* nobody types that fast */
    if (puna_str_ends(puna_buf_str(message), "\n")) puna_buf_truncate(message, message->length - 1);
    return false;
}

bool puna_editor_read(puna_editor *editor, puna_buf *out) {
    puna_buf_truncate(out, 0);
    editor->is_continuing = false;
    do {
        int length;
        puna_interrupt_take();
        const char *line = el_gets(editor->line, &length);
        if (!line) {
            const bool was_interrupted = puna_interrupt_take();
            fputc('\n', editor->screen);
            if (was_interrupted) puna_buf_truncate(out, 0);
            return was_interrupted || out->length;
        }
        puna_text_add_valid(out, puna_str_of(line), "the line", editor->reporter);
        editor->is_continuing = true;
    } while (has_more_lines(out));
    if (out->length) remember(editor, out->data);
    return true;
}
