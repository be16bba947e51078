#include "cli/editor.h"

#include <histedit.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "base/alloc.h"
#include "base/system.h"
#include "base/terminal.h"
#include "cli/text.h"

enum { HISTORY_LINES = 1000, PASTE_GAP_MS = 10, CTRL_C = 3 };

struct puna_editor {
    EditLine *line;
    History *history;
    char *history_path; /* NULL if none is kept */
    FILE *screen;
    const puna_reporter *reporter;
    bool is_typed;     /* the input is a terminal */
    bool edits;        /* with editing keys */
    bool marks_pastes; /* the terminal is asked to bracket pasted text */
    bool multiline;    /* a backslash ends a message instead of continuing it */
    bool is_continuing;
    bool is_interrupted, was_interrupted; /* this line, and the one before */
};

static puna_editor *editor_of(EditLine *line) {
    void *user;
    el_get(line, EL_CLIENTDATA, &user);
    return user;
}

static const char *prompt_of(EditLine *line) { return editor_of(line)->is_continuing ? "... " : "> "; }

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

static unsigned char drop_line(EditLine *line, int key) {
    (void)key;
    editor_of(line)->is_interrupted = true;
    return CC_EOF;
}

/* While a line is edited, Ctrl-C is a key. As a signal it would be lost if it came between two of libedit's reads. */
static void bind_interrupt(EditLine *line) {
    el_set(line, EL_SETTY, "-d", "-intr", "intr=", NULL);
    el_wset(line, EL_ADDFN, L"drop-line", L"Drop the line", drop_line);
    el_set(line, EL_BIND, "^C", "drop-line", NULL);
    el_set(line, EL_BIND, "-a", "^C", "drop-line", NULL);
}

/* Bound to the mark that starts a paste. What follows is text, not keys: a line's end in it sends nothing. */
static unsigned char insert_paste(EditLine *line, int key) {
    static const wchar_t end_mark[] = L"\033[201~";
    const size_t mark_length = PUNA_COUNT(end_mark) - 1;
    wchar_t *text = NULL, previous = 0;
    size_t length = 0, capacity = 0;
    bool is_whole = false;
    wchar_t c = 0;
    for (; !is_whole && el_wgetc(line, &c) == 1 && c != CTRL_C && PUNA_RESERVE(text, capacity, length + 1);
         previous = c) {
        if (c && (c != '\n' || previous != '\r')) text[length++] = c == '\r' ? '\n' : c;
        is_whole = length >= mark_length && wmemcmp(text + length - mark_length, end_mark, mark_length) == 0;
    }
    if (is_whole) {
        text[length - mark_length] = 0;
        el_winsertstr(line, text);
    }
    puna_free(text);
    if (c == CTRL_C) return drop_line(line, key);
    return is_whole ? CC_REFRESH : CC_EOF;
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
    el_wset(editor->line, EL_ADDFN, L"insert-paste", L"Insert pasted text", insert_paste);
    el_set(editor->line, EL_BIND, "\\e[200~", "insert-paste", NULL);
    el_source(editor->line, NULL);
    if (editor->edits) bind_interrupt(editor->line); /* last, since choosing vi's keys clears all bindings */
}

puna_status puna_editor_create(const puna_args *args, puna_editor **out, puna_error *err) {
    puna_editor *editor = *out = puna_calloc(1, sizeof *editor);
    if (!editor) return puna_fail_memory(err);
    use_utf8_locale();
    const char *terminal = puna_environment("TERM");
    editor->reporter = &args->console->reporter;
    editor->is_typed = puna_is_terminal(stdin);
    editor->multiline = args->chat.multiline;
    editor->screen = puna_is_terminal(stdout) ? stdout : stderr;
    editor->edits = editor->is_typed && puna_is_terminal(editor->screen) && !args->chat.simple;
    editor->marks_pastes = editor->edits && terminal && strcmp(terminal, "dumb") != 0;
    editor->history_path = editor->is_typed && args->chat.keep_history ? puna_state_path("history") : NULL;
    editor->history = load_history(editor->history_path);
    editor->line = el_init("puna", stdin, editor->screen, stderr);
    if (!editor->history || !editor->line) {
        puna_editor_free(editor);
        *out = NULL;
        return puna_fail_memory(err);
    }
    configure(editor);
    if (!editor->edits) el_set(editor->line, EL_EDITMODE, 0);
    return PUNA_OK;
}

void puna_editor_free(puna_editor *editor) {
    if (!editor) return;
    if (editor->line) el_end(editor->line);
    if (editor->history) history_end(editor->history);
    puna_free(editor->history_path);
    puna_free(editor);
}

static bool drop_ending(puna_buf *text, const char *ending) {
    if (!puna_str_ends(puna_buf_str(text), ending)) return false;
    puna_buf_truncate(text, text->length - strlen(ending));
    return true;
}

/* Ends the message at the line just added, or prepares it for another. */
static bool has_more_lines(const puna_editor *editor, puna_buf *message) {
    drop_ending(message, "\n");
    drop_ending(message, "\r");
    const bool is_continued = drop_ending(message, "\\") != editor->multiline;
    /* Nobody types that fast, so this is a paste from a terminal that does not mark them. */
    if (!is_continued && !(editor->is_typed && puna_stdin_wait(PASTE_GAP_MS))) return false;
    puna_buf_add_text(message, "\n");
    return true;
}

static const char *read_line(puna_editor *editor) {
    int length;
    /* libedit would show its prompt first, and a Ctrl-D typed at once would be lost in the change of modes. */
    if (editor->edits) el_set(editor->line, EL_PREP_TERM, 1);
    puna_interrupt_take(); /* it was meant for the reply */
    editor->is_interrupted = false;
    if (editor->marks_pastes) fputs("\033[?2004h", editor->screen);
    const char *line = el_gets(editor->line, &length);
    editor->is_interrupted |= !line && puna_interrupt_take();
    if (editor->marks_pastes) fputs("\033[?2004l", editor->screen);
    if (!line && editor->is_typed) fputc('\n', editor->screen);
    fflush(editor->screen);
    return line;
}

bool puna_editor_read(puna_editor *editor, puna_buf *out) {
    puna_buf_truncate(out, 0);
    editor->is_continuing = false;
    do {
        const char *line = read_line(editor);
        if (!line) {
            const bool was_interrupted = editor->is_interrupted;
            if (was_interrupted && editor->was_interrupted)
                puna_log(editor->reporter, PUNA_LOG_INFO, "Ctrl-D or /exit leaves.");
            editor->was_interrupted = was_interrupted;
            if (was_interrupted) puna_buf_truncate(out, 0);
            drop_ending(out, "\n");
            return was_interrupted || out->length;
        }
        puna_text_add_valid(out, puna_str_of(line), "the line", editor->reporter);
        editor->is_continuing = true;
        editor->was_interrupted = false;
    } while (has_more_lines(editor, out));
    if (out->length) remember(editor, out->data);
    return true;
}
