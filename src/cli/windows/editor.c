/* The console does the editing, and keeps the history for as long as its window is open. */
#include "cli/editor.h"

#include "base/alloc.h"
#include "base/windows/terminal.h"
#include "cli/text.h"

enum { PASTE_GAP_MS = 10 };

struct puna_editor {
    const puna_args *args;
    puna_buf line;
    bool was_interrupted;
};

puna_status puna_editor_create(const puna_args *args, puna_editor **out, puna_error *err) {
    *out = puna_calloc(1, sizeof **out);
    if (!*out) return puna_fail_memory(err);
    (*out)->args = args;
    return PUNA_OK;
}

void puna_editor_free(puna_editor *editor) {
    if (editor) puna_buf_free(&editor->line);
    puna_free(editor);
}

static void show(const char *text) {
    if (puna_is_terminal(stdin)) fputs(text, puna_is_terminal(stdout) ? stdout : stderr);
    fflush(NULL);
}

static bool cut(puna_str *text, const char *ending) {
    const bool has_it = puna_str_ends(*text, ending);
    text->length -= has_it;
    return has_it;
}

bool puna_editor_read(puna_editor *editor, puna_buf *out) {
    const puna_reporter *reporter = &editor->args->console->reporter;
    puna_buf_truncate(out, 0);
    puna_interrupt_take(); /* it was meant for the reply */
    for (bool is_first = true;; is_first = false) {
        show(is_first ? "> " : "... ");
        puna_buf_truncate(&editor->line, 0);
        if (!puna_stdin_read_line(&editor->line)) break;
        editor->was_interrupted = false;
        puna_interrupt_take(); /* Wine's console reads on after Ctrl-C, which must not stop the next reply */
        puna_str line = puna_buf_str(&editor->line);
        cut(&line, "\n");
        cut(&line, "\r");
        const bool is_continued = cut(&line, "\\") != editor->args->chat.multiline;
        if (!is_first) puna_buf_add_text(out, "\n");
        puna_text_add_valid(out, line, "the line", reporter);
        /* Nobody types that fast, so it is a paste. */
        if (!is_continued && !(puna_is_terminal(stdin) && puna_stdin_wait(PASTE_GAP_MS))) return true;
    }
    show("\n");
    if (!puna_interrupt_take()) return out->length > 0;
    if (editor->was_interrupted) puna_log(reporter, PUNA_LOG_INFO, "Ctrl-D or /exit leaves.");
    editor->was_interrupted = true;
    puna_buf_truncate(out, 0);
    return true;
}
