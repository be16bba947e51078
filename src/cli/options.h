/* The table of flags. Parsing, environment variables, help, completions and the manual page all come from it. */
#pragma once

#include "cli/commands.h"

/* What a flag's value is, and the type of the field that it fills. */
typedef enum {
    PUNA_OPT_SWITCH,    /* bool */
    PUNA_OPT_CONSTANT,  /* puna_int_arg, set to `max`, or to 0 by a `negative` flag; takes no value */
    PUNA_OPT_INT,       /* puna_int_arg, from `min` to `max` */
    PUNA_OPT_LAYERS,    /* puna_int_arg: a count, "all", or "auto" for -1 */
    PUNA_OPT_REAL,      /* puna_real_arg, from `min` to `max` */
    PUNA_OPT_INVERSE,   /* the same, but stores 1 / X; zero stays zero */
    PUNA_OPT_SEED,      /* uint64_t */
    PUNA_OPT_TEXT,      /* const char * */
    PUNA_OPT_CHOICE,    /* const char *: one of those in `value`, in lower case */
    PUNA_OPT_JOINED,    /* const char *: all the values given, with commas between */
    PUNA_OPT_TEXTS,     /* puna_text_list: all the values given */
    PUNA_OPT_DIRECT,    /* puna_source_arg */
    PUNA_OPT_REFERENCE, /* puna_source_arg */
    PUNA_OPT_INTS,      /* puna_int_list, of numbers and ranges from `min` to `max` */
    PUNA_OPT_PAIR,      /* puna_int_list, two items at a time */
    PUNA_OPT_ADAPTERS,  /* puna_adapter_list; with a `max`, each file has a scale */
    PUNA_OPT_IGNORED,   /* a flag of llama.cpp's that cannot change results; `help` says why it has no effect */
    PUNA_OPT_REFUSED    /* one that would; `help` names the feature */
} puna_option_kind;

struct puna_option {
    const char *flags; /* separated by spaces */
    /* Its name in help, or "the|choices"; NULL if the flag takes none. FILE and PATH are completed
     * as paths. */
    const char *value;
    unsigned commands;
    puna_option_kind kind;
    size_t offset; /* in puna_args */
    double min, max;
    const char *negative; /* flags that turn a switch off */
    const char *env;      /* variables, without PUNA_ENV_PREFIX and separated by spaces */
    const char *harmless; /* REFUSED: "the|values" that ask for what Puna does anyway */
    bool swept;           /* `bench` takes a list, and runs its tests with each item */
    bool bare;            /* the value may be left out, and is then "on" */
    const char *help;
};

#define PUNA_ENV_PREFIX "LLAMA_ARG_"

/* Walks a command's options in the order of the table. Set `commands` and zero the rest. */
typedef struct {
    unsigned commands;
    size_t group, row;
    const char *title; /* of the current option's group */
} puna_option_cursor;

/* NULL after the last. */
const puna_option *puna_next_option(puna_option_cursor *cursor);
/* The same, leaving out those that are ignored or refused. */
const puna_option *puna_next_working_option(puna_option_cursor *cursor);

/* Whether variables and files of settings count. As with llama-bench, not for `bench`: a stray one would skew it. */
static inline bool puna_reads_environment(const puna_command *command) {
    return !(command->bit &
             (PUNA_CMD_BENCH | PUNA_CMD_DEVICES | PUNA_CMD_CHECK | PUNA_CMD_ABOUT | PUNA_CMD_FILE_TOOLS));
}

void puna_args_set_defaults(puna_args *args);

/* Fills `args`, which has its arena and is otherwise zero, from defaults, the environment and the words after the
 * command's name. */
puna_status puna_args_parse(puna_args *args, const puna_command *command, int argc, char **argv, puna_error *err);

/* Applies a setting of a preset for `serve`. A key that is no flag is an error. */
puna_status puna_args_try_setting(puna_args *args, const struct puna_ini_setting *setting, puna_error *err);

/* Stores one value. A switch takes "on" or "off". */
puna_status puna_args_set(puna_args *args, const puna_option *option, const char *text, puna_error *err);
/* Adds the items of a list to the sweep. */
puna_status puna_args_sweep(puna_args *args, const puna_option *option, const char *text, puna_error *err);

/* Appends "-c, --ctx-size N". */
void puna_option_synopsis(const puna_option *option, const puna_command *command, puna_buf *out);
