/* What the system notes about files: their times, numbers and owners. */
#pragma once

#include "base/file.h"

/* Times are nanoseconds since 1970. */
typedef struct {
    uint64_t size, number; /* no other file on its disk has the number */
    int64_t modified_ns;
    int64_t changed_ns; /* which, unlike the other, no program can set back */
    bool is_file;       /* a regular one */
    bool is_mine;       /* always, on Windows */
} puna_stamp;

/* Both return false if the system does not say. The first does not follow a link. */
bool puna_stamp_of_path(const char *path, puna_stamp *out);
bool puna_stamp_of_file(const puna_file *file, puna_stamp *out);

int64_t puna_stamp_now(void);
void puna_stamp_set_modified(const char *path, int64_t modified_ns);

/* Makes it, and those above it, for this user alone. One that exists stays as it is. */
puna_status puna_make_private_folder(const char *path, puna_error *err);
