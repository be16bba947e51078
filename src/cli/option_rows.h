/* Shorthand for the options_*.c files, which each hold the rows of some commands. */
#pragma once

#include "cli/options.h"

enum {
    RUN = PUNA_CMD_RUN,
    BENCH = PUNA_CMD_BENCH,
    BATCHED = PUNA_CMD_BATCHED_BENCH,
    TOKENIZE = PUNA_CMD_TOKENIZE,
    TEMPLATE = PUNA_CMD_TEMPLATE,
    FIT = PUNA_CMD_FIT,
    CHECK = PUNA_CMD_CHECK,
    SERVE = PUNA_CMD_SERVE,
    EMBED = PUNA_CMD_EMBED,
    PERPLEXITY = PUNA_CMD_PERPLEXITY,
    IMATRIX = PUNA_CMD_IMATRIX,
    REPLY = RUN | SERVE, /* the commands that write replies */
    ENGINE =
        REPLY | EMBED | BENCH | BATCHED | FIT | PERPLEXITY | IMATRIX, /* the commands that place a model on devices */
    MODEL = ENGINE | TOKENIZE,                                        /* those that read one */
    ALL = PUNA_CMD_ALL
};

enum { MAX_TOKENS = 1 << 28, MAX_SEQUENCES = 1 << 16 };

#define FIELD(kind_name, field) .kind = PUNA_OPT_##kind_name, .offset = offsetof(puna_args, field)
#define RANGE(kind_name, field, least, most) FIELD(kind_name, field), .min = (least), .max = (most)
#define IGNORED(reason) .kind = PUNA_OPT_IGNORED, .help = (reason)
#define REFUSED(feature) .kind = PUNA_OPT_REFUSED, .help = (feature)

/* Reasons to ignore a flag. */
#define TUNED "Puna tunes this by itself"
#define LOADING "Puna chooses how to load weights"
#define IMPLIED "it asks for what Puna does anyway"
#define LOGGING "the output has one style"

/* The headings of a command's help, in order. */
enum {
    SECTION_MODEL,
    SECTION_TOOL,
    SECTION_SERVER,
    SECTION_ROUTER,
    SECTION_PROMPT,
    SECTION_CHAT,
    SECTION_MEDIA,
    SECTION_SAMPLING,
    SECTION_STRUCTURE,
    SECTION_RARER_SAMPLING,
    SECTION_EMBEDDINGS,
    SECTION_TESTS,
    SECTION_ENGINE,
    SECTION_DEVICES,
    SECTION_DRAFTS,
    SECTION_ROPE,
    SECTION_GENERAL,
    SECTION_IGNORED,
    SECTION_REFUSED,
    SECTION_COUNT
};

typedef struct {
    void (*set_defaults)(puna_args *args);
    struct {
        const puna_option *rows;
        size_t count;
    } sections[SECTION_COUNT];
} puna_option_table;

#define ROWS(section, rows) [SECTION_##section] = {(rows), PUNA_COUNT(rows)}

extern const puna_option_table puna_common_options, puna_run_options, puna_serve_options, puna_bench_options,
    puna_embed_options, puna_media_options, puna_tool_options;
