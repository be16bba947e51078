/* HybridDNA, of the Carbon models: DNA between <dna> and </dna> becomes one token for every six bases, and the rest
 * is text for the later steps. */
#include <string.h>

#include "tokenizer/pipeline.h"

enum { LEAST_AMBIGUOUS_RUN = 12, LEAST_SPACED_WORDS = 6, LEAST_SPACED_BASES = 12 };

static const char BASES[] = "ACGT", ANY_CASE_BASES[] = "ACGTacgt", CODES[] = "ACGTRYSWKMBDHVNacgtryswkmbdhvn";
static const char BLANKS[] = " \t", OPEN_TAG[] = "<dna>", CLOSE_TAG[] = "</dna>";

typedef struct {
    puna_token open, close, unknown;
    char padding;
    bool auto_tags;
} dna_model;

static bool is_among(char byte, const char *set) { return byte != '\0' && strchr(set, byte); }
static bool is_letter(char byte) { return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'; }

static size_t skip_set(puna_str text, size_t at, const char *set) {
    while (at < text.length && is_among(text.data[at], set)) at++;
    return at;
}

static void emit_groups(puna_encoder *e, const dna_model *model, puna_str dna) {
    dna = puna_utf8_trim_end(puna_utf8_trim_start(dna));
    for (size_t at = 0; at < dna.length;) {
        char spelling[] = "......" PUNA_DNA_MARK;
        memset(spelling, model->padding, PUNA_DNA_GROUP);
        for (size_t i = 0; i < PUNA_DNA_GROUP && at < dna.length; i++) {
            spelling[i] = (char)(is_among(dna.data[at], ANY_CASE_BASES) ? dna.data[at] & ~0x20 : '?');
            puna_utf8_next(dna, &at);
        }
        const puna_token token = puna_vocabulary_find(e->t, spelling);
        puna_encoder_emit(e, token >= 0 ? token : model->unknown);
    }
}

/* The end of a row of short words of bases, such as codons, that starts at `start`; or `start` if there is none. */
static size_t spaced_run_end(puna_str text, size_t start, size_t *searched_to) {
    size_t words = 0, bases = 0, end = start;
    for (size_t at = start; at < text.length; at = skip_set(text, end, BLANKS)) {
        const size_t word_end = skip_set(text, at, BASES);
        if (word_end == at || word_end - at >= PUNA_DNA_GROUP ||
            (word_end < text.length && is_letter(text.data[word_end])))
            break;
        words++;
        bases += word_end - at;
        end = word_end;
    }
    *searched_to = end;
    return words >= LEAST_SPACED_WORDS && bases >= LEAST_SPACED_BASES ? end : start;
}

static bool looks_like_dna(puna_str run) {
    size_t ambiguous = 0;
    for (size_t i = 0; i < run.length; i++) ambiguous += !is_among(run.data[i], ANY_CASE_BASES);
    return ambiguous == 0 ? run.length >= PUNA_DNA_GROUP
                          : run.length >= LEAST_AMBIGUOUS_RUN && 5 * ambiguous <= run.length;
}

static void emit_tagged(puna_encoder *e, const puna_step *step, puna_str run) {
    const dna_model *model = step->data;
    puna_buf *bases = puna_encoder_buffer(e, step);
    for (size_t i = 0; i < run.length; i++)
        if (!is_among(run.data[i], BLANKS)) puna_buf_add(bases, run.data + i, 1);
    if (bases->failed) puna_give_up_memory(e);
    puna_encoder_emit(e, model->open);
    emit_groups(e, model, puna_buf_str(bases));
    puna_encoder_emit(e, model->close);
}

/* Text outside tags, in which the model may want DNA to be recognised. */
static void pass_text(puna_encoder *e, const puna_step *step, puna_str text) {
    const dna_model *model = step->data;
    size_t done = 0, searched_to = 0;
    for (size_t at = 0; model->auto_tags && at < text.length;) {
        const bool starts_word = at >= searched_to && (at == 0 || !is_letter(text.data[at - 1]));
        const size_t spaced_end = starts_word ? spaced_run_end(text, at, &searched_to) : at;
        const size_t end = spaced_end > at ? spaced_end : skip_set(text, at, CODES);
        if (spaced_end > at || looks_like_dna(puna_str_part(text, at, end))) {
            puna_encoder_pass(e, step, puna_str_part(text, done, at));
            emit_tagged(e, step, puna_str_part(text, at, end));
            done = end;
        }
        at = PUNA_MAX(end, at + 1);
    }
    puna_encoder_pass(e, step, puna_str_part(text, done, text.length));
}

/* A closing tag with no opening one makes DNA of everything before it. */
static void cut_regions(puna_encoder *e, const puna_step *step, puna_str text) {
    const dna_model *model = step->data;
    while (text.length > 0) {
        const size_t close = puna_str_find(text, puna_str_of(CLOSE_TAG), 0), end = PUNA_MIN(close, text.length);
        const size_t open = puna_str_find(puna_str_part(text, 0, end), puna_str_of(OPEN_TAG), 0);
        if (open == SIZE_MAX && close == SIZE_MAX) break;
        if (open != SIZE_MAX) {
            pass_text(e, step, puna_str_part(text, 0, open));
            puna_encoder_emit(e, model->open);
        }
        emit_groups(e, model, puna_str_part(text, open == SIZE_MAX ? 0 : open + strlen(OPEN_TAG), end));
        if (close == SIZE_MAX) return;
        puna_encoder_emit(e, model->close);
        text = puna_str_part(text, close + strlen(CLOSE_TAG), text.length);
    }
    pass_text(e, step, text);
}

void puna_chain_dna(puna_draft *d, bool auto_tags) {
    dna_model *model = puna_draft_alloc(d, 1, sizeof *model);
    if (!model) return;
    *model = (dna_model){
        .open = puna_vocabulary_find(d->t, OPEN_TAG),
        .close = puna_vocabulary_find(d->t, CLOSE_TAG),
        .unknown = puna_vocabulary_find(d->t, "<oov>"),
        .padding = puna_vocabulary_find(d->t, "ANNNNN" PUNA_DNA_MARK) >= 0 ? 'N' : 'A',
        .auto_tags = auto_tags,
    };
    d->t->notation.dna = true;
    if (model->open >= 0 && model->close >= 0 && model->unknown >= 0)
        puna_chain_step(d, (puna_step){.run = cut_regions, .data = model});
}
