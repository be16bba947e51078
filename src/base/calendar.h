/* Dates. */
#pragma once

#include <time.h>

/* The present, in the machine's time zone. Safe from any thread. */
struct tm puna_local_time(void);
/* A time in UTC. Safe from any thread. */
struct tm puna_universal_time(time_t seconds);
