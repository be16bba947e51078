/* Finds run-time modules. Only folders of this installation are searched, never the working folder. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#if defined(__APPLE__)
#include <mach-o/dyld.h>
#endif

#include "base/alloc.h"
#include "base/system.h"

/* The folder of the shared library that holds this code or, if it is linked statically, of the program. */
static bool own_folder(char folder[PATH_MAX]) {
    static const char anchor = 0;
    Dl_info info;
    const bool in_library = dladdr(&anchor, &info) && info.dli_fname && strstr(info.dli_fname, "libpuna.");
#if defined(__APPLE__)
    char program[PATH_MAX];
    if (_NSGetExecutablePath(program, &(uint32_t){sizeof program}) != 0) return false;
#else
    const char *program = "/proc/self/exe";
#endif
    if (!realpath(in_library ? info.dli_fname : program, folder)) return false;
    *strrchr(folder, '/') = '\0';
    return true;
}

puna_status puna_module_find(const char *name, const char *symbol, const void **out, puna_error *err) {
    /* In a build tree, test programs lie one folder below the modules. */
    static const char *const places[] = {".", ("../" PUNA_LIBDIR), ".."};
    *out = NULL;
    char folder[PATH_MAX], path[2 * PATH_MAX];
    if (!own_folder(folder)) return puna_fail(err, PUNA_ERR_IO, "cannot tell where Puna is installed");
    for (size_t i = 0; i < PUNA_COUNT(places); i++) {
        snprintf(path, sizeof path, "%s/%s/libpuna-%s.so", folder, places[i], name);
        if (access(path, F_OK) != 0) continue;
        void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        *out = module ? dlsym(module, symbol) : NULL;
        return *out ? PUNA_OK : puna_fail(err, PUNA_ERR_DEVICE, "cannot load the %s module: %s", name, dlerror());
    }
    return puna_fail(err, PUNA_ERR_UNSUPPORTED, "this build has no %s module (libpuna-%s.so is not beside %s)", name,
                     name, folder);
}

puna_status puna_library_bind(const char *file, const char *const *names, void *pointers, puna_error *err) {
    void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
    for (size_t i = 0; names[i]; i++) {
        void *address = library ? dlsym(library, names[i]) : NULL;
        if (!address) return puna_fail(err, PUNA_ERR_UNSUPPORTED, "cannot load %s (%s); install it", file, dlerror());
        memcpy((char *)pointers + i * sizeof address, &address, sizeof address);
    }
    return PUNA_OK;
}
