#include <string.h>

#include "base/system.h"
#include "base/windows/common.h"

puna_status puna_module_find(const char *name, const char *symbol, const void **out, puna_error *err) {
    (void)symbol;
    *out = NULL;
    return puna_fail(err, PUNA_ERR_UNSUPPORTED, "this build has no %s module (none is built for Windows)", name);
}

/* Only the program's folder and the system's are searched, never the working folder. */
puna_status puna_library_bind(const char *file, const char *const *names, void *pointers, puna_error *err) {
    const HMODULE library = LoadLibraryExA(file, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    for (size_t i = 0; names[i]; i++) {
        const FARPROC address = library ? GetProcAddress(library, names[i]) : NULL;
        if (!address)
            return puna_fail(err, PUNA_ERR_UNSUPPORTED, "cannot load %s (%s); put it beside the program", file,
                             puna_cause_of(GetLastError()).text);
        memcpy((char *)pointers + i * sizeof address, &address, sizeof address);
    }
    return PUNA_OK;
}
