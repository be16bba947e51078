/* Writes a variant of a kernel as one text, since drivers differ in how they find headers. */
#include <stdio.h>

#include "backend/opencl/opencl.h"

/* Whether the line starts with a type, a name and a parenthesis. */
static bool starts_function(const char *line) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyz0123456789_";
    const size_t type = strspn(line, letters);
    return type && line[type] == ' ' && line[type + 1 + strspn(line + type + 1, letters)] == '(';
}

/* GLSL has no word for a function that is private and inlined, so it is added here. Without it, compilers work on every
 * function that the kernel does not call, and keep arguments in memory. */
static void add_file(puna_buf *out, const char *name) {
    const puna_kernel_file *file = puna_kernel_files;
    while (file->name && strcmp(file->name, name) != 0) file++;
    puna_buf_printf(out, file->name ? "#line 1 \"%s\"\n" : "#error there is no %s\n", name);
    int number = 1;
    for (const char *line = file->text, *end; line && (end = strchr(line, '\n')); line = end + 1, number++) {
        char header[64];
        if (*line == '#' && sscanf(line, "#include \"%63[^\"]", header) == 1) {
            add_file(out, header);
            puna_buf_printf(out, "#line %d \"%s\"\n", number + 1, name);
            continue;
        }
        if (starts_function(line)) puna_buf_add_text(out, "HELPER ");
        puna_buf_add(out, line, (size_t)(end + 1 - line));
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
