/* puna help, and --help */
#include "base/terminal.h"
#include "cli/options.h"
#include "cli/words.h"

enum { HELP_COLUMN = 34, NARROWEST = 60, WIDEST = 120 };

static void add_flags(const char *flags, puna_buf *out) {
    for (puna_str flag; puna_next_word(&flags, ' ', &flag);)
        puna_buf_printf(out, "%s%.*s", out->length ? ", " : "", PUNA_STR_ARG(flag));
}

void puna_option_synopsis(const puna_option *option, const puna_command *command, puna_buf *out) {
    add_flags(option->flags, out);
    add_flags(option->negative, out);
    if (option->value) puna_buf_printf(out, " %s", option->value);
    if (option->kind == PUNA_OPT_INTS || (option->swept && command->bit == PUNA_CMD_BENCH))
        puna_buf_add_text(out, ",...");
}

/* Prints words from `*column` on, starting new lines at HELP_COLUMN. */
static void print_wrapped(const char *text, int *column) {
    const int width = PUNA_MAX(NARROWEST, PUNA_MIN(puna_terminal_width(stdout), WIDEST));
    for (puna_str word; puna_next_word(&text, ' ', &word);) {
        if (*column + 1 + (int)word.length >= width) *column = printf("\n%*s", HELP_COLUMN - 1, "") - 1;
        *column += printf(" %.*s", PUNA_STR_ARG(word));
    }
}

static void print_option(const puna_option *option, const puna_command *command) {
    puna_buf text = {0};
    puna_option_synopsis(option, command, &text);
    int column = printf("  %-*s", HELP_COLUMN - 3, puna_buf_str(&text).data);
    if (column >= HELP_COLUMN) column = printf("\n%*s", HELP_COLUMN - 1, "") - 1;

    puna_buf_truncate(&text, 0);
    puna_buf_add_text(&text, option->help);
    if (option->env && puna_reads_environment(command)) puna_buf_printf(&text, " [" PUNA_ENV_PREFIX "%s]", option->env);
    print_wrapped(puna_buf_str(&text).data, &column);
    putchar('\n');
    puna_buf_free(&text);
}

static void print_command(const puna_command *command) {
    printf("%s.\n\nUsage: puna %s [FLAG...]", command->summary, command->name);
    if (command->operand) printf(" %s", command->operand);
    if (command->example) printf("\n       puna %s %s", command->name, command->example);
    putchar('\n');

    const char *title = NULL;
    puna_option_cursor cursor = {.commands = command->bit};
    for (const puna_option *option; (option = puna_next_working_option(&cursor));) {
        if (title != cursor.title) printf("\n%s:\n", cursor.title);
        title = cursor.title;
        print_option(option, command);
    }
}

static void print_overview(void) {
    puts("Run language models from GGUF files and Hugging Face folders.\n\nUsage: puna COMMAND [FLAG...]\n\nCommands:");
    size_t count;
    const puna_command *commands = puna_commands(&count);
    for (size_t i = 0; i < count; i++) printf("  %-14s %s\n", commands[i].name, commands[i].summary);
    puts("\nTry 'puna run' to chat with a small model. 'puna help COMMAND' lists the flags.");
}

void puna_help_print(const puna_command *command) {
    if (command)
        print_command(command);
    else
        print_overview();
}

puna_status puna_help_main(const puna_args *args, puna_error *err) {
    const puna_command *command = NULL;
    if (args->operand) PUNA_TRY(puna_command_named(args->operand, &command, err));
    puna_help_print(command);
    return PUNA_OK;
}
