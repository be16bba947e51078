#define _POSIX_C_SOURCE 200809L
#include "base/calendar.h"

struct tm puna_local_time(void) {
    const time_t now = time(NULL);
    struct tm local = {0};
    localtime_r(&now, &local);
    return local;
}

struct tm puna_universal_time(time_t seconds) {
    struct tm universal = {0};
    gmtime_r(&seconds, &universal);
    return universal;
}

size_t puna_time_field(char *text, size_t capacity, char directive, const struct tm *time) {
    return strftime(text, capacity, (const char[]){'%', directive, '\0'}, time);
}
