/* The Jinja language, set up as Hugging Face transformers sets it up for chat templates. */
#pragma once

#include <time.h>

#include "base/json.h"

enum {
    PUNA_JINJA_MAX_SOURCE = 4 << 20,  /* bytes */
    PUNA_JINJA_MAX_NESTING = 200,     /* brackets and blocks in the source */
    PUNA_JINJA_MAX_DEPTH = 1000,      /* expressions, blocks, calls and data entered at once */
    PUNA_JINJA_MAX_RANGE = 100000,    /* items of range() */
    PUNA_JINJA_MAX_STEPS = 100000000, /* a step is one operation, or a few dozen bytes handled */
    PUNA_JINJA_MAX_MEMORY = 512 << 20 /* bytes held at once */
};

/* Immutable, so threads may share it. */
typedef struct puna_jinja puna_jinja;

/* Copies `source`. Errors start with a line and a column. */
puna_status puna_jinja_parse(puna_str source, puna_jinja **out, puna_error *err);
void puna_jinja_free(puna_jinja *jinja);
puna_str puna_jinja_source(const puna_jinja *jinja);

/* In a string of `variables`, what stands between these bytes counts as the template's own text. UTF-8 has neither,
 * so only the program can write them. */
#define PUNA_JINJA_OWN_START "\xfe"
#define PUNA_JINJA_OWN_END "\xff"

typedef struct {
    const json_t *variables; /* an object, whose strings and keys are input */
    /* The rest may be NULL. */
    const json_t *defaults;                         /* further variables, whose text counts as the template's own */
    bool (*is_own)(const char *key, puna_str text); /* picks members of objects in `variables` that count so too */
    const json_t *sections; /* an array in `variables`: what a loop writes for one of its objects is a section */
    const struct tm *now;   /* for strftime_now, instead of the clock */
    size_t max_steps;       /* if not zero, in the place of PUNA_JINJA_MAX_STEPS */
} puna_jinja_input;

/* What is known of each byte that a template writes. */
enum { PUNA_JINJA_INPUT = 1, PUNA_JINJA_SECTION_FIRST = 2, PUNA_JINJA_SECTION_LAST = 4 };

typedef struct {
    puna_buf text;
    uint8_t *origins; /* flags for each byte of the text */
} puna_jinja_output;

/* A template that refuses its input, or fails on it, gives PUNA_ERR_ARGUMENT. On failure `out` is empty. */
puna_status puna_jinja_render(const puna_jinja *jinja, const puna_jinja_input *input, puna_jinja_output *out,
                              puna_error *err);
/* `origin` is PUNA_JINJA_INPUT or 0. */
puna_status puna_jinja_output_add(puna_jinja_output *output, puna_str text, uint8_t origin, puna_error *err);
void puna_jinja_output_free(puna_jinja_output *output);
