#include "base/system_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool puna_system_line(const char *folder, const char *name, const char *prefix, char rest[PUNA_SYSTEM_LINE]) {
    char path[2 * PUNA_SYSTEM_LINE], line[PUNA_SYSTEM_LINE];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) found = strncmp(line, prefix, strlen(prefix)) == 0;
    fclose(file);
    if (!found) return false;
    line[strcspn(line, "\n")] = '\0';
    snprintf(rest, PUNA_SYSTEM_LINE, "%s", line + strlen(prefix));
    return true;
}

uint64_t puna_system_number(const char *folder, const char *name, const char *prefix, uint64_t otherwise) {
    char rest[PUNA_SYSTEM_LINE], *end;
    if (!puna_system_line(folder, name, prefix, rest)) return otherwise;
    const long long number = strtoll(rest, &end, 10);
    return end == rest || number < 0 ? otherwise : (uint64_t)number;
}
