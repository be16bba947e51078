#include "cli/llama_names.h"

#include <string.h>

#include "base/file.h"
#include "cli/options.h"
#include "cli/words.h"

typedef struct {
    const char *names; /* "the|words" that follow `llama-`, or `llama` and a space */
    const char *command;
    bool expands_escapes, is_raw;
} program;

static const program programs[] = {
    {"server|serve", "serve", false, false},    {"cli|client|mtmd-cli", "run", true, false},
    {"completion|complete", "run", true, true}, {"embedding", "embed", true, false},
    {"bench", "bench", false, false},           {"batched-bench", "batched-bench", false, false},
    {"tokenize", "tokenize", false, false},     {"fit-params", "fit", false, false},
    {"download|get", "pull", false, false},     {"quantize", "quantize", false, false},
    {"imatrix", "imatrix", false, false},       {"perplexity", "perplexity", false, false},
    {"gguf-split", "split", false, false},
};

static puna_str base_name(const char *path) {
    for (const char *c = path; *c; c++)
        if (puna_is_path_separator(*c)) path = c + 1;
    puna_str name = puna_str_of(path);
    if (puna_str_ends(name, ".exe") || puna_str_ends(name, ".EXE")) name.length -= strlen(".exe");
    return name;
}

bool puna_is_llama_name(const char *path) {
    const puna_str name = base_name(path);
    return puna_str_is(name, "llama") || puna_str_starts(name, "llama-");
}

static puna_status read_as(const program *as, int argc, char **argv, puna_args *args, const puna_command *command,
                           puna_error *err) {
    args->expand_escapes = as->expands_escapes;
    args->display_prompt = as->is_raw;
    args->prints_flags = command->bit == PUNA_CMD_FIT;
    PUNA_TRY(puna_args_parse(args, command, argc, argv, err));
    const bool is_chat =
        puna_args_want_chat(args) && !args->raw && !args->chat.input_prefix && !args->chat.input_suffix;
    if (as->is_raw) args->raw = !is_chat;
    if (as->is_raw && is_chat) args->display_prompt = false;
    args->router.is_default = true;
    return PUNA_OK;
}

puna_status puna_read_as_llama(int argc, char **argv, puna_args *args, const puna_command **command, puna_error *err) {
    const puna_str name = base_name(argv[0]);
    const bool is_joined = puna_str_starts(name, "llama-");
    const size_t prefix = strlen("llama-");
    const puna_str word =
        is_joined ? (puna_str){name.data + prefix, name.length - prefix} : puna_str_of(argc > 1 ? argv[1] : "help");
    args->help = !is_joined && puna_is_among(word, "help|-h|--help");
    args->version = !is_joined && puna_is_among(word, "version|--version");
    args->verbosity.value = PUNA_LOG_INFO;
    if (args->help || args->version) return PUNA_OK;

    const int skipped = is_joined ? 1 : 2;
    for (const program *as = programs; as < programs + PUNA_COUNT(programs); as++)
        if (puna_is_among(word, as->names) && puna_command_named(as->command, command, NULL) == PUNA_OK)
            return read_as(as, argc - skipped, argv + skipped, args, *command, err);
    return puna_fail(err, PUNA_ERR_UNSUPPORTED, "llama%c%.*s is not implemented; 'puna help' lists what is",
                     is_joined ? '-' : ' ', PUNA_STR_ARG(word));
}
