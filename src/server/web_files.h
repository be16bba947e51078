/* The files of web/, which cmake/web.cmake embeds in the target puna_web. */
#pragma once

#include <stddef.h>

typedef struct {
    const char *path; /* with a leading slash; the page itself is "/index.html" */
    const char *content_type;
    const unsigned char *bytes;
    size_t size;
} puna_web_file;

extern const puna_web_file puna_web_files[];
extern const size_t puna_web_file_count;
