/* Dates. */
#pragma once

#include <time.h>

/* The present, in the machine's time zone. Safe from any thread. */
struct tm puna_local_time(void);
/* A time in UTC. Safe from any thread. */
struct tm puna_universal_time(time_t seconds);
/* One directive of C's strftime, such as 'F'. Returns the length. */
size_t puna_time_field(char *text, size_t capacity, char directive, const struct tm *time);
