#include <stdlib.h>
#include <string.h>

#include "cli/llama_names.h"
#include "cli/options.h"
#include "cli/ranks.h"
#include "cli/routing.h"
#include "cli/words.h"
#include "hub/hub.h"
#include "router/child.h"

static puna_status start_logging(const puna_args *args, puna_error *err) {
    puna_console *console = args->console;
    console->verbosity = args->verbosity.value;
    if (args->verbose) console->verbosity = PUNA_LOG_DEBUG;
    if (args->log_disable) console->verbosity = 0;
    if (args->log_file) PUNA_TRY(puna_console_open_log(console, args->log_file, err));

    const char *rest = args->notices;
    for (puna_str notice; puna_next_word(&rest, '\n', &notice);)
        puna_log(&console->reporter, PUNA_LOG_INFO, "%.*s", PUNA_STR_ARG(notice));
    return PUNA_OK;
}

static puna_status list_cache(const puna_args *args, puna_error *err) {
    puna_buf names = {0};
    const puna_status status = puna_hub_list_cached(&names, err);
    size_t count = 0;
    for (size_t i = 0; i < names.length; i++) count += names.data[i] == '\n';
    if (status == PUNA_OK) {
        printf("number of models in cache: %zu\n", count);
        const char *rest = names.data;
        puna_str name;
        for (size_t i = 1; i <= count && puna_next_word(&rest, '\n', &name); i++) {
            printf("%4zu. ", i);
            puna_console_write(args->console, name);
            putchar('\n');
        }
    }
    puna_buf_free(&names);
    return status;
}

/* The few flags that need no command. */
static puna_status read_lone_flag(const char *flag, puna_args *args, puna_error *err) {
    args->version = strcmp(flag, "--version") == 0;
    args->help = puna_is_among(puna_str_of(flag), "-h|--help|--usage");
    args->list_devices = puna_is_among(puna_str_of(flag), "--list-devices|--list_devices");
    args->list_cache = puna_is_among(puna_str_of(flag), "-cl|--cache-list|--cache_list");
    if (args->version || args->help || args->list_devices || args->list_cache) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "a command goes before the flags, as in 'puna run %.200s ...'", flag);
}

static puna_status dispatch(int argc, char **argv, puna_args *args, puna_error *err) {
    const char *first = argc > 1 ? argv[1] : "--help";
    const puna_command *command = NULL;
    if (argc > 0 && puna_is_llama_name(argv[0])) {
        PUNA_TRY(puna_read_as_llama(argc, argv, args, &command, err));
        PUNA_TRY(start_logging(args, err));
    } else if (first[0] == '-') {
        PUNA_TRY(read_lone_flag(first, args, err));
    } else {
        PUNA_TRY(puna_command_named(first, &command, err));
        PUNA_TRY(puna_args_parse(args, command, argc - 2, argv + 2, err));
        PUNA_TRY(start_logging(args, err));
    }
    if (args->help)
        puna_help_print(command);
    else if (args->version)
        fprintf(stderr, "version: %s (build %d, commit puna-%s)\n", puna_version(), PUNA_LLAMA_BUILD, puna_version());
    else if (args->list_cache)
        return list_cache(args, err);
    else
        return command && !args->list_devices ? puna_run_command(command, args, err) : puna_devices_main(args, err);
    return PUNA_OK;
}

int main(int argc, char **argv) {
    puna_console console;
    puna_console_init(&console);
    puna_arena arena = {0};
    puna_args args = {.arena = &arena, .console = &console};
    puna_error error = {0};

    const bool is_routed = argc == 2 && strcmp(argv[1], PUNA_CHILD_ARGUMENT) == 0;
    bool is_reported = false;
    puna_status status =
        is_routed ? puna_routed_main(&args, &is_reported, &error) : dispatch(argc, argv, &args, &error);
    if (status == PUNA_OK) status = puna_console_flush(&error);
    if (status != PUNA_OK && !is_reported) puna_console_error(&console, &error);

    puna_console_close(&console);
    puna_arena_free(&arena);
    return status == PUNA_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
