/* The subcommands. Each has a file of its own, a bit here and a row in commands.c. */
#pragma once

#include "cli/args.h"

enum {
    PUNA_CMD_RUN = 1 << 0,
    PUNA_CMD_BENCH = 1 << 1,
    PUNA_CMD_BATCHED_BENCH = 1 << 2,
    PUNA_CMD_TOKENIZE = 1 << 3,
    PUNA_CMD_FIT = 1 << 4,
    PUNA_CMD_DEVICES = 1 << 5,
    PUNA_CMD_CHECK = 1 << 6,
    PUNA_CMD_ABOUT = 1 << 7, /* those that describe the program itself */
    PUNA_CMD_TEMPLATE = 1 << 8,
    PUNA_CMD_SERVE = 1 << 9,
    PUNA_CMD_PERPLEXITY = 1 << 10,
    PUNA_CMD_IMATRIX = 1 << 11,
    PUNA_CMD_CONVERT = 1 << 12,
    PUNA_CMD_QUANTIZE = 1 << 13,
    PUNA_CMD_SPLIT = 1 << 14,
    PUNA_CMD_INSPECT = 1 << 15,
    PUNA_CMD_PULL = 1 << 16,
    PUNA_CMD_CACHE = 1 << 17, /* list and rm */
    PUNA_CMD_EMBED = 1 << 18,
    /* These check their own arguments, which come in a list, and read no variables. */
    PUNA_CMD_FILE_TOOLS =
        PUNA_CMD_CONVERT | PUNA_CMD_QUANTIZE | PUNA_CMD_SPLIT | PUNA_CMD_INSPECT | PUNA_CMD_PULL | PUNA_CMD_CACHE,
    PUNA_CMD_ALL = 0xffffff
};

typedef struct {
    const char *name;
    unsigned bit;
    puna_status (*main)(const puna_args *args, puna_error *err);
    const char *operand; /* "NAME", "TWO NAMES" or "one|of|these" if it takes words besides its flags, else NULL */
    const char *summary;
    const char *example; /* arguments, or NULL */
} puna_command;

const puna_command *puna_commands(size_t *count);
/* The error suggests a name. */
puna_status puna_command_named(const char *name, const puna_command **out, puna_error *err);

puna_status puna_run_main(const puna_args *args, puna_error *err);
puna_status puna_serve_main(const puna_args *args, puna_error *err);
puna_status puna_embed_main(const puna_args *args, puna_error *err);
puna_status puna_bench_main(const puna_args *args, puna_error *err);
puna_status puna_batched_bench_main(const puna_args *args, puna_error *err);
puna_status puna_tokenize_main(const puna_args *args, puna_error *err);
puna_status puna_template_main(const puna_args *args, puna_error *err);
puna_status puna_fit_main(const puna_args *args, puna_error *err);
puna_status puna_devices_main(const puna_args *args, puna_error *err);
puna_status puna_check_main(const puna_args *args, puna_error *err);
puna_status puna_convert_main(const puna_args *args, puna_error *err);
puna_status puna_quantize_main(const puna_args *args, puna_error *err);
puna_status puna_imatrix_main(const puna_args *args, puna_error *err);
puna_status puna_perplexity_main(const puna_args *args, puna_error *err);
puna_status puna_split_main(const puna_args *args, puna_error *err);
puna_status puna_inspect_main(const puna_args *args, puna_error *err);
puna_status puna_pull_main(const puna_args *args, puna_error *err);
puna_status puna_list_main(const puna_args *args, puna_error *err);
puna_status puna_rm_main(const puna_args *args, puna_error *err);
puna_status puna_help_main(const puna_args *args, puna_error *err);
puna_status puna_manual_main(const puna_args *args, puna_error *err);
puna_status puna_completions_main(const puna_args *args, puna_error *err);

/* Prints a command's help, or the program's for NULL. */
void puna_help_print(const puna_command *command);

/* Launchers turn features on by llama.cpp's build number, so Puna reports the build whose interface it follows. */
enum { PUNA_LLAMA_BUILD = 10470 };
