/* Finds the entries of sparse attention. The kernel has HEAD, and the type of keys as TYPE. */

/* As puna_entries_seen: a token sees `count` entries from number `first` on. */
STRUCT(entry_range) { int first, count; };

entry_range entries_seen(entries_args layer, int index) {
    entry_range seen;
    seen.first = first_seen(index, layer.window, layer.window_kind) / layer.stride;
    seen.count = (index + 1) / layer.stride - seen.first;
    return seen;
}

/* An entry is named by the cache index of its last token. */
int entry_name(entries_args layer, int number) { return (number + 1) * layer.stride - 1; }

address entry_row(entries_args layer, address run, address page_tables, int name) {
    const int page = I32(pages_of(run, page_tables, layer.cache_group), name / PAGE_TOKENS);
    const int row = page * CEIL_DIV(PAGE_TOKENS, layer.stride) + name % PAGE_TOKENS / layer.stride;
    return bytes_on(layer.pages, row, CACHE_ROW_BYTES(TYPE, HEAD));
}
