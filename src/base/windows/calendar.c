#include "base/calendar.h"

#include <stdio.h>

struct tm puna_local_time(void) {
    const time_t now = time(NULL);
    struct tm local = {0};
    localtime_s(&local, &now);
    return local;
}

struct tm puna_universal_time(time_t seconds) {
    struct tm universal = {0};
    gmtime_s(&universal, &seconds);
    return universal;
}

static int days_in(int year) { return 365 + (year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)); }

/* In ISO 8601, a week belongs to the year of its Thursday. */
static int iso_week(const struct tm *time, int *year) {
    int thursday = time->tm_yday + 3 - (time->tm_wday + 6) % 7;
    *year = time->tm_year + 1900;
    if (thursday < 0)
        thursday += days_in(--*year);
    else if (thursday >= days_in(*year))
        thursday -= days_in((*year)++);
    return thursday / 7 + 1;
}

/* msvcrt.dll knows only the directives of C89. */
size_t puna_time_field(char *text, size_t capacity, char directive, const struct tm *time) {
    int year;
    const int week = iso_week(time, &year);
    switch (directive) {
    case 'C': return (size_t)snprintf(text, capacity, "%02d", time->tm_year / 100 + 19);
    case 'e': return (size_t)snprintf(text, capacity, "%2d", time->tm_mday);
    case 'g': return (size_t)snprintf(text, capacity, "%02d", year % 100);
    case 'G': return (size_t)snprintf(text, capacity, "%d", year);
    case 'u': return (size_t)snprintf(text, capacity, "%d", (time->tm_wday + 6) % 7 + 1);
    case 'V': return (size_t)snprintf(text, capacity, "%02d", week);
    case 'D': return strftime(text, capacity, "%m/%d/%y", time);
    case 'F': return strftime(text, capacity, "%Y-%m-%d", time);
    case 'R': return strftime(text, capacity, "%H:%M", time);
    case 'T': return strftime(text, capacity, "%H:%M:%S", time);
    case 'n': return strftime(text, capacity, "\n", time);
    case 't': return strftime(text, capacity, "\t", time);
    default: return strftime(text, capacity, (const char[]){'%', directive, '\0'}, time);
    }
}
