/* Writes a variant of a kernel as one text, since drivers differ in how they find headers. */
#include <ctype.h>
#include <stdio.h>

#include "backend/opencl/opencl.h"

static size_t name_length(const char *text) {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_') length++;
    return length;
}

/* Whether the line starts with a type, a name and a parenthesis. */
static bool starts_function(const char *line) {
    const size_t type = name_length(line);
    return type && line[type] == ' ' && line[type + 1 + name_length(line + type + 1)] == '(';
}

static bool starts_vector(const char *text) {
    if (*text == 'u') text++;
    return strncmp(text, "vec2(", strlen("vec2(")) == 0 || strncmp(text, "vec4(", strlen("vec4(")) == 0;
}

/* Turns vec2(a, b) into ((vec2)(a, b)), since OpenCL C has no variadic macros. `open` has a bit for each parenthesis
 * that is open, which is set for those of vectors. */
static void add_line(puna_buf *out, const char *line, const char *end, uint64_t *open) {
    for (size_t length; line < end; line += length) {
        length = PUNA_MAX(name_length(line), 1);
        if (starts_vector(line)) {
            puna_buf_printf(out, "((%.*s)(", (int)length, line);
            *open = *open << 1 | 1, length++;
            continue;
        }
        puna_buf_add(out, line, length);
        if (*line == '(') *open <<= 1;
        if (*line != ')') continue;
        if (*open & 1) puna_buf_add_text(out, ")");
        *open >>= 1;
    }
}

/* GLSL has no word for a function that is private and inlined, so it is added here. Without it, compilers work on every
 * function that the kernel does not call, and keep arguments in memory. */
static void add_file(puna_buf *out, const char *name) {
    const puna_kernel_file *file = puna_kernel_files;
    while (file->name && strcmp(file->name, name) != 0) file++;
    puna_buf_printf(out, file->name ? "#line 1 \"%s\"\n" : "#error there is no %s\n", name);
    int number = 1;
    uint64_t open = 0;
    for (const char *line = file->text, *end; line && (end = strchr(line, '\n')); line = end + 1, number++) {
        char header[64];
        if (*line == '#' && sscanf(line, "#include \"%63[^\"]", header) == 1) {
            add_file(out, header);
            puna_buf_printf(out, "#line %d \"%s\"\n", number + 1, name);
            continue;
        }
        if (starts_function(line)) puna_buf_add_text(out, "HELPER ");
        add_line(out, line, end + 1, &open);
    }
}

void puna_opencl_write_source(const puna_opencl *gpu, const puna_variant *variant, size_t words, puna_buf *out) {
    if (gpu->is_software) puna_buf_add_text(out, "#define IN_SOFTWARE\n");
    if (gpu->has_ptx) puna_buf_add_text(out, "#define WITH_PTX\n");
    if (gpu->has_subgroups) puna_buf_add_text(out, "#define WITH_SUBGROUPS\n");
    if (gpu->has_khr_dots) puna_buf_add_text(out, "#define WITH_KHR_DOTS\n");
    if (gpu->traits.has_dots) puna_buf_add_text(out, "#define WITH_DOTS\n");
    puna_buf_printf(out, "#define THREADS %d\n#define TYPE %d\n#define SECOND_TYPE %d\n", variant->threads,
                    variant->type, variant->second_type);
    for (size_t i = 0; i < PUNA_COUNT(variant->sizes); i++)
        puna_buf_printf(out, "#define SIZE_%zu %d\n", i, variant->sizes[i]);
    puna_buf_printf(out, "#define WORDS %zu\n#define EACH_WORD(X)", words);
    for (size_t i = 0; i < words; i++) puna_buf_printf(out, " X(%zu)", i);
    puna_buf_add_text(out, "\n");

    char name[64];
    snprintf(name, sizeof name, "%s.kernel", variant->kernel);
    add_file(out, name);
}
