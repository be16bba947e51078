#include "cli/words.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"

enum { LONGEST_WORD = 48 };

bool puna_next_word(const char **rest, char separator, puna_str *word) {
    if (!*rest) return false;
    const char *end = strchr(*rest, separator);
    *word = end ? (puna_str){*rest, (size_t)(end - *rest)} : puna_str_of(*rest);
    *rest = end ? end + 1 : NULL;
    return true;
}

bool puna_is_among(puna_str word, const char *choices) {
    for (puna_str choice; puna_next_word(&choices, '|', &choice);) {
        char text[LONGEST_WORD + 1] = {0};
        memcpy(text, choice.data, PUNA_MIN(choice.length, LONGEST_WORD));
        if (puna_str_is_nocase(word, text)) return true;
    }
    return false;
}

puna_str puna_trimmed(puna_str text) {
    while (text.length && isspace((unsigned char)text.data[text.length - 1])) text.length--;
    while (text.length && isspace((unsigned char)text.data[0])) text = (puna_str){text.data + 1, text.length - 1};
    return text;
}

/* The insertions, deletions, replacements and swaps of neighbours that turn one word into the other. */
static size_t edit_distance(puna_str a, puna_str b) {
    size_t cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
    for (size_t i = 0; i <= a.length; i++) cost[i][0] = i;
    for (size_t j = 0; j <= b.length; j++) cost[0][j] = j;
    for (size_t i = 1; i <= a.length; i++) {
        for (size_t j = 1; j <= b.length; j++) {
            const size_t replaced = cost[i - 1][j - 1] + (a.data[i - 1] != b.data[j - 1]);
            cost[i][j] = PUNA_MIN(replaced, PUNA_MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a.data[i - 1] == b.data[j - 2] && a.data[i - 2] == b.data[j - 1])
                cost[i][j] = PUNA_MIN(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a.length][b.length];
}

static puna_str without_dashes(puna_str word) {
    while (puna_str_starts(word, "-")) word = (puna_str){word.data + 1, word.length - 1};
    return word;
}

void puna_guess_consider(puna_guess *guess, puna_str candidate) {
    const puna_str typed = without_dashes(guess->typed), name = without_dashes(candidate);
    if (typed.length > LONGEST_WORD || name.length > LONGEST_WORD) return;
    const bool abbreviates = typed.length >= 3 && name.length > typed.length && puna_str_find(name, typed, 0) == 0;
    const size_t distance = abbreviates ? 1 : edit_distance(typed, name);
    if (distance > typed.length / 3 || (guess->best.length && distance >= guess->distance)) return;
    guess->best = candidate;
    guess->distance = distance;
}
