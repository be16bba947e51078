/* puna completions */
#include <string.h>

#include "cli/options.h"
#include "cli/words.h"

typedef struct {
    const char *name;
    const char *before_commands, *after_commands, *end;
    void (*command_name)(const puna_command *command);
    void (*command_flags)(const puna_command *command);
} shell;

static bool is_choice(const char *value) { return value && strchr(value, '|'); }

static bool is_path(const char *value) {
    return value && (puna_str_starts(puna_str_of(value), "FILE") || puna_str_starts(puna_str_of(value), "PATH"));
}

static void print_replacing(const char *text, char from, char to) {
    for (; *text; text++) putchar(*text == from ? to : *text);
}

/* Up to the first remark, and without the characters that would end a quoted word or a description. */
static void print_description(const char *help) {
    for (size_t i = 0; help[i] && help[i] != ';' && strncmp(help + i, " (", 2) != 0; i++)
        if (!strchr("'\\[]:", help[i])) putchar(help[i]);
}

static void each_flag(const puna_command *command, void (*print)(const puna_command *, const puna_option *, puna_str)) {
    puna_option_cursor cursor = {.commands = command->bit};
    for (const puna_option *option; (option = puna_next_working_option(&cursor));) {
        puna_str flag;
        for (const char *rest = option->flags; puna_next_word(&rest, ' ', &flag);) print(command, option, flag);
        for (const char *rest = option->negative; puna_next_word(&rest, ' ', &flag);) print(command, option, flag);
    }
}

/* ---- bash ---- */

static void bash_name(const puna_command *command) { printf(" %s", command->name); }

static void bash_flag(const puna_command *command, const puna_option *option, puna_str flag) {
    (void)command, (void)option;
    printf(" %.*s", PUNA_STR_ARG(flag));
}

static void bash_value(const puna_option *option) {
    fputs("        ", stdout);
    print_replacing(option->flags, ' ', '|');
    fputs(") words='", stdout);
    if (is_choice(option->value)) print_replacing(option->value, '|', ' ');
    printf("'%s ;;\n", is_path(option->value) ? "; compopt -o default 2>/dev/null" : "");
}

static void bash_flags(const puna_command *command) {
    printf("    %s)\n        case $3 in\n", command->name);
    puna_option_cursor cursor = {.commands = command->bit};
    for (const puna_option *option; (option = puna_next_working_option(&cursor));)
        if (option->value) bash_value(option);
    fputs("        *) words='", stdout);
    if (is_choice(command->operand)) print_replacing(command->operand, '|', ' ');
    each_flag(command, bash_flag);
    printf("'%s ;;\n        esac ;;\n", is_path(command->operand) ? "; compopt -o default 2>/dev/null" : "");
}

/* ---- zsh ---- */

static void zsh_name(const puna_command *command) {
    printf("        '%s:", command->name);
    print_description(command->summary);
    puts("'");
}

static void zsh_value(const char *value) {
    fputs(is_path(value) ? ":file:_files" : ":value:", stdout);
    if (!is_choice(value)) return;
    putchar('(');
    print_replacing(value, '|', ' ');
    putchar(')');
}

static void zsh_flag(const puna_command *command, const puna_option *option, puna_str flag) {
    (void)command;
    printf(" \\\n        '*%.*s[", PUNA_STR_ARG(flag));
    print_description(option->help);
    putchar(']');
    if (option->value) zsh_value(option->value);
    putchar('\'');
}

static void zsh_flags(const puna_command *command) {
    printf("%s)\n    _arguments", command->name);
    each_flag(command, zsh_flag);
    if (command->operand) {
        fputs(strchr(command->operand, ' ') ? " '*" : " '", stdout);
        zsh_value(command->operand);
        putchar('\'');
    }
    puts(" ;;");
}

/* ---- fish ---- */

static void fish_name(const puna_command *command) {
    printf("complete -c puna -n __fish_use_subcommand -a %s -d '", command->name);
    print_description(command->summary);
    puts("'");
}

static void fish_start(const puna_command *command, const char *value) {
    printf("complete -c puna -n '__fish_seen_subcommand_from %s'", command->name);
    if (!is_choice(value)) return;
    fputs(" -a '", stdout);
    print_replacing(value, '|', ' ');
    putchar('\'');
}

static void fish_flag(const puna_command *command, const puna_option *option, puna_str flag) {
    const int dashes = puna_str_starts(flag, "--") ? 2 : 1;
    fish_start(command, option->value);
    printf(" %s %.*s", dashes == 2 ? "-l" : "-o", (int)flag.length - dashes, flag.data + dashes);
    if (option->value) fputs(is_path(option->value) ? " -r -F" : " -x", stdout);
    fputs(" -d '", stdout);
    print_description(option->help);
    puts("'");
}

static void fish_flags(const puna_command *command) {
    each_flag(command, fish_flag);
    if (!is_choice(command->operand) && !is_path(command->operand)) return;
    fish_start(command, command->operand);
    puts(is_path(command->operand) ? " -F" : "");
}

static const shell shells[] = {
    {"bash", "_puna() {\n    local words='", "'\n    [[ $COMP_CWORD == 1 ]] || case ${COMP_WORDS[1]} in\n",
     "    esac\n    COMPREPLY=($(compgen -W \"$words\" -- \"$2\"))\n}\ncomplete -F _puna puna\n", bash_name,
     bash_flags},
    {"zsh", "#compdef puna\nif ((CURRENT == 2)); then\n    local -a names=(\n",
     "    )\n    _describe command names\n    return\nfi\nshift words\n((CURRENT--))\ncase $words[1] in\n", "esac\n",
     zsh_name, zsh_flags},
    {"fish", "complete -c puna -f\n", "", "", fish_name, fish_flags},
};

static void print_script(const shell *s) {
    size_t count;
    const puna_command *commands = puna_commands(&count);
    fputs(s->before_commands, stdout);
    for (size_t i = 0; i < count; i++) s->command_name(&commands[i]);
    fputs(s->after_commands, stdout);
    for (size_t i = 0; i < count; i++) s->command_flags(&commands[i]);
    fputs(s->end, stdout);
}

puna_status puna_completions_main(const puna_args *args, puna_error *err) {
    for (size_t i = 0; args->operand && i < PUNA_COUNT(shells); i++) {
        if (strcmp(args->operand, shells[i].name) != 0) continue;
        print_script(&shells[i]);
        return PUNA_OK;
    }
    return puna_fail(err, PUNA_ERR_ARGUMENT, "name the shell: bash, zsh or fish");
}
