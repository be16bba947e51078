/* Cuts a text where a regular expression matches. */
#include "tokenizer/pipeline.h"

puna_regex *puna_draft_regex(puna_draft *d, const char *pattern) {
    puna_regex *regex = NULL;
    if (d->status == PUNA_OK) d->status = puna_regex_compile(puna_str_of(pattern), false, &regex, d->err);
    return regex;
}

puna_regex *puna_draft_literal(puna_draft *d, puna_str text) {
    puna_regex *regex = NULL;
    if (d->status == PUNA_OK) d->status = puna_regex_compile(text, true, &regex, d->err);
    return regex;
}

/* The text is seen as parts, each a match or a gap. A piece is one or more parts. */
typedef struct {
    puna_encoder *e;
    const puna_step *step;
    puna_str piece;
    bool after_match;
} splitter;

static bool joins(size_t behavior, bool after_match, bool is_match) {
    switch (behavior) {
    case PUNA_SPLIT_JOIN_PREVIOUS: return is_match && !after_match;
    case PUNA_SPLIT_JOIN_NEXT: return after_match && !is_match;
    case PUNA_SPLIT_JOIN_MATCHES: return after_match == is_match;
    default: return false;
    }
}

static void add_part(splitter *s, puna_str part, bool is_match) {
    const size_t behavior = s->step->option & ~(size_t)PUNA_SPLIT_INVERT;
    if (s->step->option & PUNA_SPLIT_INVERT) is_match = !is_match;
    if (joins(behavior, s->after_match, is_match)) {
        s->piece.length += part.length;
    } else {
        puna_encoder_pass(s->e, s->step, s->piece);
        s->piece = part;
    }
    if (is_match && behavior == PUNA_SPLIT_REMOVE) {
        s->piece.length = 0;
        s->e->begun = true;
    }
    s->after_match = is_match;
}

static void split(puna_encoder *e, const puna_step *step, puna_str text) {
    splitter s = {.e = e, .step = step, .piece = {text.data, 0}};
    puna_search search = {.regex = step->regex, .text = text};
    size_t done = 0;
    while (done < text.length && puna_encoder_search(e, &search)) {
        if (search.match.start > done) add_part(&s, puna_str_part(text, done, search.match.start), false);
        add_part(&s, puna_str_part(text, search.match.start, search.match.end), true);
        done = search.match.end;
    }
    if (done < text.length) add_part(&s, puna_str_part(text, done, text.length), false);
    puna_encoder_pass(e, step, s.piece);
}

void puna_chain_split(puna_draft *d, puna_regex *regex, size_t behavior) {
    puna_chain_step(d, (puna_step){.run = split, .regex = regex, .option = behavior});
}

void puna_chain_split_bert(puna_draft *d) {
    puna_chain_split(d, puna_draft_regex(d, "[" PUNA_PUNCTUATION "]|[^\\s" PUNA_PUNCTUATION "]+"),
                     PUNA_SPLIT_REMOVE | PUNA_SPLIT_INVERT);
}
