/* Values as text, and numbers from text. No result depends on the C locale. */
#pragma once

#include "jinja/value.h"

/* ---- print.c ---- */

/* Python's str() and repr(). */
void puna_j_write_str(j_vm *vm, j_value value);
j_text puna_j_str(j_vm *vm, j_value value);
j_text puna_j_repr(j_vm *vm, j_value value, bool ascii_only);
/* Escapes HTML, unless the value is safe already. */
j_value puna_j_escape(j_vm *vm, j_value value);

/* The arguments of Python's json.dumps. */
typedef struct {
    bool ascii_only, sort_keys, multiline;
    j_text indent, comma, colon;
} j_json_style;
j_text puna_j_json(j_vm *vm, j_value value, const j_json_style *style);

/* ---- numbers.c ---- */

/* The fewest digits that read back as the same number. */
void puna_j_write_float(j_vm *vm, double number);
/* As printf's e, f or g. */
void puna_j_write_rounded(j_vm *vm, double number, char conversion, int64_t precision, bool alternate);
/* As Python's int() and float(). False if the text is not a number. Base 0 goes by the prefix. */
bool puna_j_read_int(j_vm *vm, j_text text, int64_t base, int64_t *out);
bool puna_j_read_float(j_vm *vm, j_text text, double *out);
/* Towards zero. */
int64_t puna_j_truncate(j_vm *vm, double number);
/* 0 to 35, or more for a character that is no digit in any base. */
int puna_j_digit_value(char c);

/* ---- format.c ---- */

/* `format % values` */
j_value puna_j_percent(j_vm *vm, j_value format, j_value values);
/* `format.format(*values, **named)` */
j_value puna_j_braces(j_vm *vm, j_value format, j_list values, const j_dict *named);
