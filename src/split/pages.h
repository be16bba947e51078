/* A share's part of a cache layer, within the canonical form of a whole page. */
#pragma once

#include "split/portion.h"

/* The size of the part's own canonical form, without any padding that its program adds. */
size_t puna_page_part_bytes(const puna_cache_group *group, const puna_limits *limits, const puna_cache_part *part);
void puna_page_part_copy(const puna_cache_group *group, const puna_limits *limits, const puna_cache_part *part,
                         uint8_t *whole, uint8_t *own, bool into_whole);
