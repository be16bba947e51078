/* puna manual: the page puna(1), in roff. */
#include "cli/options.h"

static const char introduction[] =
    ".SH NAME\npuna \\- run language models from GGUF files and Hugging Face folders\n"
    ".SH SYNOPSIS\n.B puna\n.I command\n.RI [ flag ...]\n"
    ".SH DESCRIPTION\n"
    "Puna runs a language model on the CPU or a GPU, and takes the flags of llama.cpp.\n"
    "A value is the argument after its flag. In long flags _ equals \\-. The last of a repeated flag counts,\n"
    "and flags beat environment variables. Results go to standard output, and all else to standard error.\n";

static const char conclusion[] =
    ".SH ENVIRONMENT\nBesides the variables named with their flags:\n"
    ".TP\n.B HF_TOKEN\nThe token for gated repositories.\n"
    ".TP\n.BR MODEL_ENDPOINT \", \" HF_ENDPOINT\nThe address of the hub.\n"
    ".TP\n.BR LLAMA_CACHE \", \" HF_HUB_CACHE \", \" HF_HOME\nWhere downloads are kept.\n"
    ".SH FILES\n"
    ".TP\n.I ~/.cache/huggingface/hub\nDownloaded models, shared with the hub's other clients.\n"
    ".TP\n.IR /etc/llama.cpp/config.ini \", \" ~/.config/llama.cpp/config.ini\n"
    "Defaults for flags, as lines such as ctx\\-size = 8192. The second is under XDG_CONFIG_HOME if that is set.\n"
    ".TP\n.I ~/.local/state/puna/history\nThe lines typed in chats; under XDG_STATE_HOME if that is set.\n"
    ".SH EXIT STATUS\n0 on success, and 1 after an error or a failed check.\n";

/* One line of text, which roff must not take for a request or set in typographic dashes and quotes. */
static void print_line(const char *before, const char *text) {
    printf("%s\\&", before);
    for (; *text; text++) {
        switch (*text) {
        case '-': fputs("\\-", stdout); break;
        case '\\': fputs("\\e", stdout); break;
        case '\'': fputs("\\(aq", stdout); break;
        case '"': fputs("\\(dq", stdout); break;
        default: putchar(*text);
        }
    }
    putchar('\n');
}

static void print_option(const puna_option *option, const puna_command *command) {
    puna_buf synopsis = {0};
    puna_option_synopsis(option, command, &synopsis);
    print_line(".TP\n.B ", puna_buf_str(&synopsis).data);
    print_line("", option->help);
    if (option->env && puna_reads_environment(command)) printf("[" PUNA_ENV_PREFIX "%s]\n", option->env);
    puna_buf_free(&synopsis);
}

static void print_command(const puna_command *command) {
    printf(".SS puna %s %s\n", command->name, command->operand ? command->operand : "");
    print_line("", command->summary);
    if (command->example) {
        printf(".PP\n.EX\npuna %s ", command->name);
        print_line("", command->example);
        puts(".EE");
    }
    puna_option_cursor cursor = {.commands = command->bit};
    for (const puna_option *option; (option = puna_next_working_option(&cursor));)
        if (option->commands != PUNA_CMD_ALL) print_option(option, command);
}

static void print_common_options(const puna_command *any_command) {
    puts(".SH FLAGS OF EVERY COMMAND");
    puna_option_cursor cursor = {.commands = PUNA_CMD_ALL};
    for (const puna_option *option; (option = puna_next_working_option(&cursor));)
        if (option->commands == PUNA_CMD_ALL) print_option(option, any_command);
}

static void print_foreign_options(puna_option_kind kind, const char *heading) {
    puts(heading);
    puna_option_cursor cursor = {.commands = PUNA_CMD_ALL};
    for (const puna_option *option; (option = puna_next_option(&cursor));) {
        if (option->kind != kind) continue;
        print_line(".PP\n.B ", option->flags);
        print_line(".RS\n", option->help);
        puts(".RE");
    }
}

puna_status puna_manual_main(const puna_args *args, puna_error *err) {
    (void)args, (void)err;
    printf(".TH PUNA 1 \"\" \"Puna %s\"\n.nh\n.ad l\n%s.SH COMMANDS\n", puna_version(), introduction);
    size_t count;
    const puna_command *commands = puna_commands(&count);
    for (size_t i = 0; i < count; i++) print_command(&commands[i]);
    print_common_options(&commands[0]);
    print_foreign_options(PUNA_OPT_IGNORED,
                          ".SH IGNORED FLAGS\nThese flags of llama.cpp cannot change results. Each prints one line.");
    print_foreign_options(
        PUNA_OPT_REFUSED,
        ".SH REFUSED FLAGS\nThese flags of llama.cpp ask for what is not implemented, and are errors.");
    fputs(conclusion, stdout);
    return PUNA_OK;
}
