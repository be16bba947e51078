/* Turns a JSON Schema into an expression that matches only valid values, though not every spelling of them.
 *
 * A schema is first read as a formula of logic over simple ones. For scalars the formula is then worked out on
 * expressions, exactly. For arrays and objects it is multiplied out into cases, each a list of simple schemas that must
 * all hold, or fail. */
#pragma once

#include "grammar/builder.h"

typedef enum {
    PUNA_JSON_NULL,
    PUNA_JSON_BOOLEAN,
    PUNA_JSON_INTEGER,
    PUNA_JSON_FRACTION, /* a number spelled with a point or an exponent */
    PUNA_JSON_STRING,
    PUNA_JSON_ARRAY,
    PUNA_JSON_OBJECT,
    PUNA_JSON_KINDS
} puna_json_kind;

enum {
    PUNA_ALL_KINDS = (1 << PUNA_JSON_KINDS) - 1,
    PUNA_NUMBER_KINDS = 1 << PUNA_JSON_INTEGER | 1 << PUNA_JSON_FRACTION
};

/* The kinds of value that a schema is meant for, as bits. They are `stated` by a type or a constant; otherwise they are
 * guessed from keywords such as "properties", and may be none. */
typedef struct {
    unsigned bits;
    bool stated;
} puna_kinds;

typedef enum {
    PUNA_FORMULA_SIMPLE,   /* the keywords of `json` that do not apply other schemas to the same value */
    PUNA_FORMULA_CONSTANT, /* the scalar `json` */
    PUNA_FORMULA_ALL,
    PUNA_FORMULA_ANY,
    PUNA_FORMULA_ONE,
    PUNA_FORMULA_NOT
} puna_form;

typedef struct puna_formula {
    puna_form form;
    const json_t *json;
    struct puna_formula **parts;
    size_t n_parts;
    puna_kinds kinds;
    unsigned constrained;                    /* SIMPLE: the kinds that a keyword besides "type" applies to */
    puna_expr languages[PUNA_JSON_KINDS][2]; /* plus one, once known */
} puna_formula;

/* A list of formulas that must all hold or, where `negated`, fail. Lists share their tails. */
typedef struct puna_term {
    puna_formula *formula;
    bool negated;
    const struct puna_term *next;
} puna_term;

typedef struct {
    const puna_reporter *reporter;
    puna_exprs *x;
    puna_schema_source source;
    puna_arena arena;
    bool is_plain;  /* strings have no escapes */
    json_t *made;   /* schemas written on the way */
    puna_map notes; /* from a key to its index in `noted` */
    void **noted;
    size_t n_noted, noted_capacity;
    puna_buf scratch;
    unsigned depth, n_warnings;
    puna_formula never, always;
    puna_expr space, comma, character, truths[2];
    puna_expr syntaxes[PUNA_JSON_STRING + 1]; /* the spellings that the languages of scalars are exact for */
} puna_schema;

/* Runs through the members of an object, which may be NULL. */
#define EACH_MEMBER(it, object) \
    for (void *(it) = json_object_iter((json_t *)(object)); (it); (it) = json_object_iter_next((json_t *)(object), it))

static inline puna_str puna_member_key(void *it) {
    return (puna_str){json_object_iter_key(it), json_object_iter_key_len(it)};
}

/* ---- compiler.c. Failures are kept in `x`. ---- */

void *puna_schema_alloc(puna_schema *s, size_t count, size_t size);
/* Memory that belongs to a key, zeroed when the key is new. Each `topic` has its own keys. NULL on failure. */
void *puna_schema_note(puna_schema *s, char topic, const void *key, size_t key_size, size_t size);
/* False past the limit on nesting. If true, lower `depth` afterwards. */
bool puna_schema_descend(puna_schema *s);
/* `list` with one more term in front, unless that says nothing. */
const puna_term *puna_term_add(puna_schema *s, const puna_term *list, puna_formula *formula, bool negated);

/* ---- document.c ---- */

/* A keyword's value; NULL if it is absent or null. */
const json_t *puna_keyword(const json_t *schema, const char *name);
/* A keyword such as "minItems". */
uint32_t puna_keyword_count(const json_t *schema, const char *name, uint32_t if_absent);
/* Checks the keywords of a schema, and sets `kinds` and `constrained`. */
void puna_schema_check(puna_schema *s, puna_formula *simple);
const json_t *puna_schema_resolve(puna_schema *s, const json_t *schema);
/* Both say where `at` is in the document. Each text is a warning only once. */
void puna_schema_fail(puna_schema *s, const json_t *at, const char *format, ...) PUNA_PRINTF(3);
void puna_schema_warn(puna_schema *s, const json_t *at, const char *format, ...) PUNA_PRINTF(3);

/* ---- formula.c ---- */

/* Never NULL. A NULL schema allows everything. */
puna_formula *puna_formula_of(puna_schema *s, const json_t *schema);
puna_kinds puna_kinds_both(puna_kinds a, puna_kinds b);
/* The kinds of value to write for these terms, as bits. */
unsigned puna_terms_kinds(const puna_term *terms);

/* ---- scalars.c ---- */

/* The spellings of one kind that satisfy the formula, strings being without their quotes. Where that is not known
 * exactly, a `generous` language errs towards more, and the other towards fewer. For arrays and objects it is either
 * PUNA_ANYTHING or PUNA_NOTHING. */
puna_expr puna_formula_language(puna_schema *s, puna_formula *formula, puna_json_kind kind, bool generous);
puna_expr puna_terms_language(puna_schema *s, const puna_term *terms, puna_json_kind kind);
/* Whether every value written for the terms is sure to fail the formula. */
bool puna_terms_exclude(puna_schema *s, const puna_term *terms, puna_formula *formula);
/* The strings that match; PUNA_ANYTHING, with a warning, if the pattern cannot be enforced. */
puna_expr puna_schema_pattern(puna_schema *s, const json_t *at, puna_str pattern, bool generous);
puna_expr puna_schema_other_strings(puna_schema *s, puna_expr strings);
/* The content of a string, in its one spelling. Lasts as long as `s`. */
puna_str puna_schema_spell(puna_schema *s, puna_str text);
/* A language as complete values. */
puna_expr puna_schema_scalar(puna_schema *s, puna_expr language, puna_json_kind kind);

/* ---- values.c, arrays.c, objects.c ---- */

puna_expr puna_schema_value(puna_schema *s, const puna_term *terms);
/* For a list of simple terms, in the schema's order. */
puna_expr puna_schema_array(puna_schema *s, const puna_term *terms);
puna_expr puna_schema_object(puna_schema *s, const puna_term *terms);

/* How many items an array has, or properties an object. */
typedef struct {
    uint32_t least, most;
} puna_size_range;

puna_size_range puna_size_range_of(const json_t *schema, puna_json_kind kind);
puna_size_range puna_size_range_both(puna_size_range a, puna_size_range b);
/* The sizes in `ours` that are below, or above, `theirs`. `least` exceeds `most` if there are none. */
puna_size_range puna_size_range_outside(puna_size_range ours, puna_size_range theirs, bool above);
/* An item that follows `count` others. */
puna_expr puna_schema_item(puna_schema *s, uint32_t count, puna_expr item);
/* What follows `count` items: as many more of `item` as the size allows, and the closing bracket. */
puna_expr puna_schema_close(puna_schema *s, uint32_t count, puna_expr item, puna_size_range size, const char *bracket);
