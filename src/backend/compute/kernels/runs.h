/* Reads the batch's runs, which are puna_packed_run. */

#define WINDOW_TWO_SIDED 1
#define WINDOW_CHUNKED 2

address run_at(address runs, int number) { return row_at(runs, number, RUN_WORDS); }
int first_token_of(address run) { return I32(run, 0); }
int tokens_of(address run) { return I32(run, 1); }
int cache_index_of(address run, int token) { return I32(run, 2) + token - first_token_of(run); }
address pages_of(address run, address page_tables, int group) { return row_at(page_tables, I32(run, 3 + group), 1); }

address run_with(address runs, int token) {
    address run = runs;
    while (first_token_of(run) + tokens_of(run) <= token) run = run_at(run, 1);
    return run;
}

/* As puna_seen_from. */
int first_seen(int index, int window, int window_kind) {
    return window == 0 ? 0 : window_kind == WINDOW_CHUNKED ? index - index % window : max(index - window + 1, 0);
}

/* ---- Recurrent states ---- */

address state_of(state_args state, address run) {
    return row_at(state.pages, I32(pages_of(run, state.page_tables, state.cache_group), 0), state.floats);
}

/* Else its state counts as zeros. */
bool has_past(address run) { return I32(run, 2) != 0; }
