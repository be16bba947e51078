/* Joins the rows of the options_*.c files into one table. */
#include "cli/option_rows.h"

static const puna_option_table *const tables[] = {&puna_run_options,   &puna_serve_options, &puna_bench_options,
                                                  &puna_embed_options, &puna_media_options, &puna_tool_options,
                                                  &puna_common_options};

static const char *const titles[SECTION_COUNT] = {
    [SECTION_MODEL] = "Model",
    [SECTION_TOOL] = "Options",
    [SECTION_SERVER] = "Server",
    [SECTION_ROUTER] = "Several models",
    [SECTION_PROMPT] = "Prompt and output",
    [SECTION_CHAT] = "Chat",
    [SECTION_MEDIA] = "Images and audio",
    [SECTION_SAMPLING] = "Sampling",
    [SECTION_STRUCTURE] = "Structured output",
    [SECTION_RARER_SAMPLING] = "Rarer sampling",
    [SECTION_EMBEDDINGS] = "Embeddings",
    [SECTION_TESTS] = "Tests",
    [SECTION_ENGINE] = "Engine",
    [SECTION_DEVICES] = "Devices",
    [SECTION_DRAFTS] = "Speculative decoding",
    [SECTION_ROPE] = "Longer contexts",
    [SECTION_GENERAL] = "General",
    [SECTION_IGNORED] = "Ignored",
    [SECTION_REFUSED] = "Refused",
};

void puna_args_set_defaults(puna_args *args) {
    for (size_t i = 0; i < PUNA_COUNT(tables); i++) tables[i]->set_defaults(args);
}

const puna_option *puna_next_option(puna_option_cursor *cursor) {
    for (; cursor->group < SECTION_COUNT * PUNA_COUNT(tables); cursor->group++, cursor->row = 0) {
        const size_t section = cursor->group / PUNA_COUNT(tables);
        const puna_option_table *table = tables[cursor->group % PUNA_COUNT(tables)];
        cursor->title = titles[section];
        while (cursor->row < table->sections[section].count) {
            const puna_option *option = &table->sections[section].rows[cursor->row++];
            if (option->commands & cursor->commands) return option;
        }
    }
    return NULL;
}

const puna_option *puna_next_working_option(puna_option_cursor *cursor) {
    const puna_option *option = puna_next_option(cursor);
    while (option && (option->kind == PUNA_OPT_IGNORED || option->kind == PUNA_OPT_REFUSED))
        option = puna_next_option(cursor);
    return option;
}
