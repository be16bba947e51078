/* The Carbon models keep their DNA tokens out of tokenizer.json. Python code makes them, from dna_config.json. */
#include "tokenizer/json_parts.h"

/* Every sequence of `length` bases, counting with the digits A, T, C and G, and filled up with N. */
static void add_groups(puna_token_table *table, json_int_t *id, int length) {
    for (int number = 0; number < 1 << 2 * length; number++) {
        char spelling[] = "NNNNNN" PUNA_DNA_MARK;
        for (int i = 0; i < length; i++) spelling[i] = "ATCG"[number >> 2 * (length - 1 - i) & 3];
        puna_token_table_set(table, (*id)++, puna_str_of(spelling), 0);
    }
}

bool puna_token_table_add_dna(puna_token_table *table, const json_t *config) {
    static const char *const tags[] = {"<dna>", "</dna>", "<oov>"};
    puna_draft *d = table->d;
    const json_t *length = puna_draft_member(d, config, "k", JSON_INTEGER);
    const json_t *start = puna_draft_member(d, config, "dna_start_id", JSON_INTEGER);
    const puna_str tail = puna_json_str(puna_draft_member(d, config, "tail", JSON_STRING));
    const bool auto_tags = puna_draft_flag(d, config, "auto_dna_tags", false), pads_with_n = puna_str_is(tail, "pad_n");
    json_int_t id = start ? json_integer_value(start) : (json_int_t)table->size;
    if (length && json_integer_value(length) != PUNA_DNA_GROUP)
        puna_give_up(d, PUNA_ERR_UNSUPPORTED, "a \"k\" other than %d is not implemented; use another model",
                     PUNA_DNA_GROUP);
    if (tail.length > 0 && !pads_with_n && !puna_str_is(tail, "pad_a"))
        puna_give_up(d, PUNA_ERR_UNSUPPORTED, "the tail '%.*s' is not implemented; use another model",
                     PUNA_STR_ARG(tail));
    /* In the code that knew no "tail", the flag wrapped the whole text. */
    if (auto_tags && tail.length == 0)
        puna_give_up(d, PUNA_ERR_UNSUPPORTED,
                     "\"auto_dna_tags\" without \"tail\" is not implemented; set it to false, and write the tags");
    if (id < 0 || id >= (json_int_t)table->room) puna_give_up(d, PUNA_ERR_FORMAT, "\"dna_start_id\" is no valid id");
    if (d->status != PUNA_OK) return false;

    for (size_t i = 0; i < PUNA_COUNT(tags); i++) puna_token_table_set(table, id++, puna_str_of(tags[i]), 0);
    add_groups(table, &id, PUNA_DNA_GROUP);
    for (int bases = 1; pads_with_n && bases < PUNA_DNA_GROUP; bases++) add_groups(table, &id, bases);
    return auto_tags;
}
