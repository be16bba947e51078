/* Matches files of settings, the environment and the command line with the table of options. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/ini.h"
#include "cli/options.h"
#include "cli/words.h"

/* In long flags `_` equals `-`. A name that ends in `*` stands for all that start so. */
static bool spells(puna_str typed, puna_str name) {
    const bool is_long = puna_str_starts(typed, "--");
    for (size_t i = 0; i < name.length; i++) {
        if (name.data[i] == '*') return true;
        if (i == typed.length) return false;
        if (name.data[i] != (is_long && typed.data[i] == '_' ? '-' : typed.data[i])) return false;
    }
    return typed.length == name.length;
}

static bool spells_any(puna_str typed, const char *names) {
    for (puna_str name; puna_next_word(&names, ' ', &name);)
        if (spells(typed, name)) return true;
    return false;
}

static const puna_option *find_option(unsigned commands, puna_str flag) {
    puna_option_cursor cursor = {.commands = commands};
    for (const puna_option *option; (option = puna_next_option(&cursor));)
        if (spells_any(flag, option->flags) || spells_any(flag, option->negative)) return option;
    return NULL;
}

static puna_str nearest_flag(const puna_command *command, const char *flag) {
    puna_guess guess = {.typed = puna_str_of(flag)};
    puna_option_cursor cursor = {.commands = command->bit};
    for (const puna_option *option; (option = puna_next_option(&cursor));) {
        puna_str name;
        for (const char *rest = option->flags; puna_next_word(&rest, ' ', &name);) puna_guess_consider(&guess, name);
        for (const char *rest = option->negative; puna_next_word(&rest, ' ', &name);) puna_guess_consider(&guess, name);
    }
    return guess.best;
}

static puna_status fail_unknown(const puna_command *command, const char *flag, puna_error *err) {
    const char *equals = strchr(flag, '=');
    const puna_str name = {flag, strcspn(flag, "=")};
    const puna_option *before_equals = find_option(command->bit, name);
    if (equals && before_equals && before_equals->value)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "%.200s: the value is a separate argument; write %.*s %.200s", flag,
                         PUNA_STR_ARG(name), equals + 1);
    if (find_option(PUNA_CMD_ALL, puna_str_of(flag)))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "%.200s is not a flag of 'puna %s'; 'puna help %s' lists those", flag,
                         command->name, command->name);
    const puna_str nearest = nearest_flag(command, flag);
    if (nearest.length)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "unknown flag %.200s; did you mean %.*s?", flag,
                         PUNA_STR_ARG(nearest));
    return puna_fail(err, PUNA_ERR_ARGUMENT, "unknown flag %.200s; 'puna help %s' lists the flags", flag,
                     command->name);
}

/* `bench` takes a list even of the values that it ignores. */
static bool all_among(const char *list, const char *choices) {
    for (puna_str item; puna_next_word(&list, ',', &item);)
        if (!puna_is_among(item, choices)) return false;
    return true;
}

/* Messages wait until the flags have said which are wanted. */
static puna_status add_notice(puna_args *args, const char *verb, const char *name, const char *remark,
                              puna_error *err) {
    char *notices =
        puna_format("%s%s%s %s: %s", args->notices ? args->notices : "", args->notices ? "\n" : "", verb, name, remark);
    args->notices = notices ? puna_arena_text(args->arena, notices, strlen(notices)) : NULL;
    puna_free(notices);
    return args->notices ? PUNA_OK : puna_fail_memory(err);
}

static puna_status ignore(puna_args *args, const puna_option *option, const char *name, const char *text,
                          puna_error *err) {
    if (option->value && strchr(option->value, '|') && !all_among(text, option->value))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "'%.200s' is not one of %s", text, option->value);
    return add_notice(args, "ignoring", name, option->help, err);
}

static bool is_same_number(const char *text, const char *number) {
    char *end, *number_end;
    return number && strtod(text, &end) == strtod(number, &number_end) && end != text && !*end && !*number_end;
}

static puna_status refuse(const puna_option *option, const char *text, puna_error *err) {
    if (all_among(text, option->value ? option->harmless : "off") || is_same_number(text, option->harmless))
        return PUNA_OK;
    return puna_fail(err, PUNA_ERR_UNSUPPORTED, "%s is not implemented; leave it out to run without", option->help);
}

/* `name` is the flag or the variable, as the user wrote it. */
static puna_status apply(puna_args *args, const puna_command *command, const puna_option *option, const char *name,
                         const char *text, puna_error *err) {
    puna_status status;
    if (option->kind == PUNA_OPT_IGNORED)
        status = ignore(args, option, name, text, err);
    else if (option->kind == PUNA_OPT_REFUSED)
        status = refuse(option, text, err);
    else if (option->swept && command->bit == PUNA_CMD_BENCH)
        status = puna_args_sweep(args, option, text, err);
    else
        status = puna_args_set(args, option, text, err);
    if (status != PUNA_OK) puna_error_prefix(err, "%.200s", name);
    return status;
}

/* Outside the command line a switch has a value too. */
static puna_status apply_stored(puna_args *args, const puna_command *command, const puna_option *option,
                                const char *name, const char *text, bool is_negated, puna_error *err) {
    if (option->value) return apply(args, command, option, name, text, err);
    const bool is_true = puna_is_among(puna_str_of(text), "1|true|on|enabled");
    if (!is_true && !puna_is_among(puna_str_of(text), "0|false|off|disabled"))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "%s: '%.200s' is neither true (1, on) nor false (0, off)", name, text);
    return apply(args, command, option, name, is_true != is_negated ? "on" : "off", err);
}

static const puna_option *find_variable(unsigned commands, const char *name) {
    if (!puna_str_starts(puna_str_of(name), PUNA_ENV_PREFIX)) return NULL;
    puna_option_cursor cursor = {.commands = commands};
    for (const puna_option *option; (option = puna_next_option(&cursor));)
        if (spells_any(puna_str_of(name + strlen(PUNA_ENV_PREFIX)), option->env)) return option;
    return NULL;
}

/* A key is a flag without its dashes, or a variable. All of llama.cpp's programs share config.ini, so a key that this
 * command lacks is an error only where the reading `is_strict`. */
static puna_status read_setting(puna_args *args, const puna_command *command, const puna_ini_setting *setting,
                                bool is_strict, puna_error *err) {
    char flag[80];
    snprintf(flag, sizeof flag, "--%s", setting->key);
    const puna_str long_flag = puna_str_of(flag), short_flag = puna_str_of(flag + 1);
    const puna_option *option = find_option(command->bit, long_flag);
    if (!option) option = find_option(command->bit, short_flag);
    if (!option) option = find_variable(command->bit, setting->key);
    if (!option) return is_strict ? fail_unknown(command, flag, err) : PUNA_OK;
    const bool is_negated = spells_any(long_flag, option->negative) || spells_any(short_flag, option->negative);
    return apply_stored(args, command, option, setting->key, setting->value, is_negated, err);
}

puna_status puna_args_try_setting(puna_args *args, const puna_ini_setting *setting, puna_error *err) {
    const puna_command *serve;
    PUNA_TRY(puna_command_named("serve", &serve, err));
    return read_setting(args, serve, setting, true, err);
}

static puna_status read_settings_file(puna_args *args, const puna_command *command, const char *path, puna_error *err) {
    puna_ini_setting *settings;
    size_t count;
    PUNA_TRY(puna_ini_read(path, args->arena, &settings, &count, err));
    if (count) PUNA_TRY(add_notice(args, "reading", path, "flags and variables override its settings", err));
    for (size_t i = 0; i < count; i++) {
        const puna_status status = read_setting(args, command, &settings[i], false, err);
        if (status == PUNA_OK) continue;
        puna_error_prefix(err, "%s:%d", path, settings[i].line);
        return status;
    }
    return PUNA_OK;
}

static puna_status read_variable(puna_args *args, const puna_command *command, const puna_option *option,
                                 puna_str suffix, puna_error *err) {
    char name[80];
    snprintf(name, sizeof name, PUNA_ENV_PREFIX "NO_%.*s", (int)suffix.length, suffix.data);
    if (option->negative && getenv(name)) return apply(args, command, option, name, "off", err);

    snprintf(name, sizeof name, PUNA_ENV_PREFIX "%.*s", (int)suffix.length, suffix.data);
    const char *text = getenv(name);
    return text && *text ? apply_stored(args, command, option, name, text, false, err) : PUNA_OK;
}

static puna_status read_environment(puna_args *args, const puna_command *command, puna_error *err) {
    char user_file[4096];
    PUNA_TRY(read_settings_file(args, command, PUNA_INI_SYSTEM_PATH, err));
    if (puna_ini_user_path(user_file, sizeof user_file)) PUNA_TRY(read_settings_file(args, command, user_file, err));

    puna_option_cursor cursor = {.commands = command->bit};
    for (const puna_option *option; (option = puna_next_option(&cursor));) {
        const char *rest = option->env;
        for (puna_str suffix; puna_next_word(&rest, ' ', &suffix);)
            PUNA_TRY(read_variable(args, command, option, suffix, err));
    }
    return PUNA_OK;
}

static puna_status read_operand(puna_args *args, const puna_command *command, const char *word, puna_error *err) {
    if (command->operand && command->bit & PUNA_CMD_FILE_TOOLS && args->tool.operands.count < PUNA_MAX_LIST) {
        args->tool.operands.items[args->tool.operands.count++] = word;
        return PUNA_OK;
    }
    if (command->operand && !(command->bit & PUNA_CMD_FILE_TOOLS) && !args->operand) {
        args->operand = word;
        return PUNA_OK;
    }
    if (args->operand && command->operand && strchr(command->operand, ' ') && !args->second_operand) {
        args->second_operand = word;
        return PUNA_OK;
    }
    const char *hint = command->bit == PUNA_CMD_RUN ? ": a model goes after -m, and a prompt in quotes after -p" : "";
    return puna_fail(err, PUNA_ERR_ARGUMENT, "unexpected argument '%.200s'%s", word, hint);
}

/* Reads the flag at `argv[*at]` and leaves `*at` on the last word used. */
static puna_status read_flag(puna_args *args, const puna_command *command, int argc, char **argv, int *at,
                             puna_error *err) {
    const char *flag = argv[*at], *next = *at + 1 < argc ? argv[*at + 1] : NULL;
    const puna_option *option = find_option(command->bit, puna_str_of(flag));
    if (!option) return fail_unknown(command, flag, err);

    const bool value_left_out = option->bare && (!next || (next[0] == '-' && !all_among(next, option->value)));
    if (!option->value || value_left_out)
        return apply(args, command, option, flag, spells_any(puna_str_of(flag), option->negative) ? "off" : "on", err);
    if (!next) return puna_fail(err, PUNA_ERR_ARGUMENT, "%.200s needs a value: %s", flag, option->value);
    ++*at;
    return apply(args, command, option, flag, next, err);
}

/* A bad variable or setting must not stand in the way of the help that explains it. */
static bool starts_with_help(int argc, char **argv) {
    return argc && puna_is_among(puna_str_of(argv[0]), "-h|--help|--usage|--version");
}

puna_status puna_args_parse(puna_args *args, const puna_command *command, int argc, char **argv, puna_error *err) {
    puna_args_set_defaults(args);
    if (puna_reads_environment(command) && !starts_with_help(argc, argv))
        PUNA_TRY(read_environment(args, command, err));
    for (const puna_ini_setting *setting = args->router.settings; setting && setting->key; setting++)
        PUNA_TRY(read_setting(args, command, setting, false, err));
    args->words = argv;
    args->n_words = argc;
    for (int at = 0; at < argc && !args->help && !args->version; at++) {
        if (argv[at][0] == '-')
            PUNA_TRY(read_flag(args, command, argc, argv, &at, err));
        else
            PUNA_TRY(read_operand(args, command, argv[at], err));
    }
    return PUNA_OK;
}
