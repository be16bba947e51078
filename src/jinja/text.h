/* Immutable UTF-8 strings in which every byte remembers its origin. */
#pragma once

#include "jinja/vm.h"

typedef struct {
    const char *data;
    size_t length;
    j_store *store; /* NULL if all of it is the template's own */
} j_text;

static inline j_text j_own(puna_str s) { return (j_text){s.data, s.length, NULL}; }
static inline j_text j_literal(const char *text) { return j_own(puna_str_of(text)); }
static inline puna_str j_bytes(j_text text) { return (puna_str){text.data, text.length}; }
static inline j_text j_sub(j_text text, size_t start, size_t end) {
    return (j_text){text.data + start, end - start, text.store};
}
static inline j_text j_from(j_text text, size_t start) { return j_sub(text, start, text.length); }

/* PUNA_JINJA_INPUT or 0. */
uint8_t puna_j_origin(j_text text, size_t offset);
j_text puna_j_concat(j_vm *vm, j_text left, j_text right);
/* The byte offset of the first or last match, or SIZE_MAX. */
size_t puna_j_find(j_vm *vm, j_text text, j_text needle, size_t from);
size_t puna_j_find_last(j_vm *vm, j_text text, j_text needle);

/* ---- Writing. To build a string, note `vm->out.used`, write, and take from there. ---- */

void puna_j_write(j_vm *vm, j_text text);
void puna_j_write_as(j_vm *vm, puna_str bytes, uint8_t origin);
void puna_j_write_char(j_vm *vm, int32_t c, uint8_t origin);
void puna_j_write_times(j_vm *vm, j_text text, int64_t times);
/* For a few dozen bytes. */
void puna_j_writef(j_vm *vm, uint8_t origin, const char *format, ...) PUNA_PRINTF(3);
static inline void j_put(j_vm *vm, const char *text) { puna_j_write(vm, j_literal(text)); }
j_text puna_j_take(j_vm *vm, size_t start);

/* ---- Characters ---- */

/* Each returns the character after or before `*offset`, and steps over it. */
int32_t puna_j_next_char(j_vm *vm, j_text text, size_t *offset);
int32_t puna_j_previous_char(j_vm *vm, j_text text, size_t *offset);
size_t puna_j_count_chars(j_vm *vm, j_text text);
/* Where character `index` starts; the length if there are too few. */
size_t puna_j_char_offset(j_vm *vm, j_text text, size_t index);

static inline bool j_is_digit(int32_t c) { return c >= '0' && c <= '9'; }
/* As Python's str defines them. */
bool puna_j_is_space(int32_t c);
bool puna_j_is_alpha(int32_t c);
bool puna_j_is_decimal(int32_t c);
bool puna_j_is_numeric(int32_t c);
bool puna_j_is_word(int32_t c);
bool puna_j_is_lower(int32_t c);
bool puna_j_is_upper(int32_t c);
bool puna_j_is_printable(int32_t c);

enum { J_LEFT = 1, J_RIGHT = 2, J_BOTH = 3 };
/* Strips the characters of `set`, or white space if that is NULL. */
j_text puna_j_strip(j_vm *vm, j_text text, const j_text *set, int sides);

typedef enum { J_LOWER, J_UPPER, J_FOLD, J_SWAP, J_CAPITALIZE, J_TITLE } j_case;
j_text puna_j_recase(j_vm *vm, j_text text, j_case style);
