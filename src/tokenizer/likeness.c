#include "tokenizer/likeness.h"

#include <stdio.h>
#include <string.h>

#include "tokenizer/pipeline.h"

static const char *const texts[] = {
    "Hello world",
    " Hello  world   again ",
    "   indented\n\n\tline\r\n  \n next \n",
    "I'm sure he's ill, DON'T you THINK I'LL go? 'Tis rock'n'roll",
    "1 22 333 4444 55555 1234567890 3.14159 a1b22c333 x 7th",
    "camelCaseName HTTPServer snake_case a/b/c.txt ../x;\n/y ?!...\n\n$5+`a`^|~<=>(b)[c]",
    "Ünïcödé ÉCOLE приветМир naïve Straße",
    "cafe\u0301s नमस्ते दुनिया สวัสดีครับ",
    "中文字符，和 English混合。カタカナひらがな 한국어 １２３４ ٣٤٥٦",
    "ﬁ ① ｆｕｌｌ\u00a0space\u3000wide “quoted” — 😀👍🏽!",
    "a                                       b",
};

static void emit_word(puna_encoder *e, const puna_step *step, puna_str text) {
    (void)step;
    for (size_t i = 0; i < text.length; i++) puna_encoder_emit(e, (uint8_t)text.data[i]);
    puna_encoder_emit(e, UINT8_MAX + 1);
}

/* Puts emit_word in the place of the model and of its memory of words. */
static puna_tokenizer without_model(const puna_tokenizer *t) {
    puna_tokenizer copy = *t;
    copy.steps[copy.n_steps - 2] = (puna_step){.run = emit_word};
    return copy;
}

static puna_status agree(const puna_tokenizer *a, const puna_tokenizer *b, puna_str text, bool *same, puna_error *err) {
    puna_tokens first = {0}, second = {0};
    const puna_text input = {.text = text, .flags = PUNA_PARSE_SPECIAL};
    puna_status status = puna_tokenizer_encode(a, &input, &first, err);
    if (status == PUNA_OK) status = puna_tokenizer_encode(b, &input, &second, err);
    *same &= first.count == second.count &&
             (!first.count || !memcmp(first.ids, second.ids, first.count * sizeof *first.ids));
    puna_free(first.ids);
    puna_free(second.ids);
    return status;
}

static void count_difference(puna_likeness *likeness, const char *text) {
    if (likeness->differences++ == 0) likeness->example = text;
}

/* Some put a space before each stretch of text between control tokens, and some before the first alone. */
static puna_status compare_after_control(const puna_tokenizer *a, const puna_tokenizer *b, puna_likeness *out,
                                         puna_error *err) {
    if (a->eos < 0) return PUNA_OK;
    char text[256];
    snprintf(text, sizeof text, "Hello%.*sworld", PUNA_STR_ARG(a->spellings[a->eos]));
    bool same = true;
    PUNA_TRY(agree(a, b, puna_str_of(text), &same, err));
    if (!same) count_difference(out, "a word after a control token");
    return PUNA_OK;
}

puna_status puna_tokenizer_compare(const puna_tokenizer *a, const puna_tokenizer *b, bool by_words, puna_likeness *out,
                                   puna_error *err) {
    *out = (puna_likeness){0};
    const puna_tokenizer words_of_a = without_model(a), words_of_b = without_model(b);
    for (size_t i = 0; i < PUNA_COUNT(texts); i++) {
        bool same = true;
        PUNA_TRY(agree(a, b, puna_str_of(texts[i]), &same, err));
        if (by_words) PUNA_TRY(agree(&words_of_a, &words_of_b, puna_str_of(texts[i]), &same, err));
        if (!same) count_difference(out, texts[i]);
    }
    return compare_after_control(a, b, out, err);
}
