/* The tests' programs read and write bytes, as they do on other systems. */
#include "base/terminal.h"

__attribute__((constructor)) static void prepare_streams(void) { puna_streams_reserve(); }
