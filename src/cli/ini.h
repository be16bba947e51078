/* llama.cpp's config.ini files, which hold defaults for flags. */
#pragma once

#include "base/alloc.h"
#include "base/error.h"

#define PUNA_INI_SYSTEM_PATH "/etc/llama.cpp/config.ini"

/* False if the user has no folder for settings. */
bool puna_ini_user_path(char *path, size_t capacity);

typedef struct puna_ini_setting {
    const char *key, *value;
    int line;
    bool is_general;     /* from the section [*] */
    const char *section; /* empty before the first */
} puna_ini_setting;

/* The settings that are not for one named model, in rising priority and in the arena. A missing file has none. */
puna_status puna_ini_read(const char *path, puna_arena *arena, puna_ini_setting **out, size_t *count, puna_error *err);
/* The same with those of every section. */
puna_status puna_ini_read_sections(const char *path, puna_arena *arena, puna_ini_setting **out, size_t *count,
                                   puna_error *err);
