/* The inside of a tokenizer: a vocabulary, and a chain of steps. A step rewrites its text or cuts it up, and passes
 * the results to the next; the last step turns a word into tokens. Each file format only chooses the steps. */
#pragma once

#include "base/alloc.h"
#include "tokenizer/lookup.h"
#include "tokenizer/regex.h"
#include "tokenizer/utf8.h"

/* U+2581, which stands for a space in SentencePiece's tokens. */
#define PUNA_SPACE_MARK "\xe2\x96\x81"
/* U+E000, which ends a DNA token to keep it apart from text with the same letters. */
#define PUNA_DNA_MARK "\xee\x80\x80"

enum { PUNA_MAX_STEPS = 48, PUNA_MAX_AFFIX = 8, PUNA_DNA_GROUP = 6 /* bases in a token */ };

typedef struct puna_step puna_step;
typedef struct puna_encoder puna_encoder;
typedef void puna_step_run(puna_encoder *e, const puna_step *step, puna_str text);

struct puna_step {
    puna_step_run *run;
    puna_regex *regex;
    const void *data; /* in the tokenizer's arena, as is `text` */
    puna_str text;
    size_t option;
};

/* A token's traits. */
enum {
    PUNA_TOKEN_ADDED = 1,   /* cut out of the text before the other steps see it */
    PUNA_TOKEN_CONTROL = 2, /* an added token that plain text never gives */
    PUNA_TOKEN_UNUSED = 4,
    PUNA_TOKEN_STOP = 8,
    PUNA_TOKEN_STRIPS_BEFORE = 16, /* swallows white space */
    PUNA_TOKEN_STRIPS_AFTER = 32,
    PUNA_TOKEN_WHOLE_WORD = 64,
    PUNA_TOKEN_NORMALIZED = 128 /* looked for after the normalizers */
};

/* How a token's spelling gives its bytes. */
typedef struct {
    bool byte_level;        /* in GPT-2's printable alphabet */
    bool byte_tokens;       /* <0xNN> is one byte */
    bool dna;               /* may end in PUNA_DNA_MARK */
    bool leading_space;     /* encoding puts a space before the text */
    bool tight_punctuation; /* no space before a full stop and the like */
    puna_str space;         /* stands for a space */
    puna_str continuation;  /* if set, a token without this prefix starts a word */
} puna_notation;

typedef struct {
    puna_token ids[PUNA_MAX_AFFIX];
    size_t count;
} puna_affix;

struct puna_tokenizer {
    puna_arena arena;

    size_t size;
    const puna_str *spellings;
    uint8_t *traits;
    double *scores; /* NULL for models that have none */
    puna_index ids; /* over `spellings` */

    puna_step steps[PUNA_MAX_STEPS];
    size_t n_steps;
    puna_trie added[2]; /* as typed, and as normalized */
    puna_trie words;
    puna_index merges;

    puna_token bos, eos, unknown;
    puna_token byte_ids[256]; /* the <0xNN> tokens to fall back on */
    puna_affix before, after; /* what PUNA_ADD_SPECIAL adds */
    puna_token *stops;
    size_t n_stops;
    puna_token *suppressed;
    size_t n_suppressed;

    puna_notation notation;
    char *pieces;
    uint32_t *piece_starts; /* size + 1 offsets in `pieces` */
};

/* Both a draft and an encoder keep their first failure and then do nothing, so their users need few checks. */
#define puna_give_up(job, code, ...) \
    do { \
        if ((job)->status == PUNA_OK) (job)->status = puna_fail((job)->err, (code), __VA_ARGS__); \
    } while (0)
#define puna_give_up_memory(job) puna_give_up(job, PUNA_ERR_MEMORY, "out of memory")

/* ---- The vocabulary (vocabulary.c) ---- */

/* A tokenizer that is being built. */
typedef struct {
    puna_tokenizer *t;
    puna_status status;
    puna_error *err;
} puna_draft;

puna_draft puna_draft_start(puna_error *err);
/* Zeroed memory that lives as long as the tokenizer; NULL once the draft has failed. */
void *puna_draft_alloc(puna_draft *d, size_t count, size_t size);
puna_str puna_draft_copy(puna_draft *d, puna_str text);
/* Borrows the spellings. All tokens start with no traits. */
void puna_draft_vocabulary(puna_draft *d, const puna_str *spellings, size_t count);
/* Lets the model spell what it does not know with <0xNN> tokens. */
void puna_draft_byte_fallback(puna_draft *d);
/* Marks EOS and the well-known ends of a turn. Call it before adding steps, since it may make control tokens. */
void puna_draft_stops(puna_draft *d);
/* Fills `words` with the tokens that plain text may give. */
void puna_draft_words(puna_draft *d);
/* Works out each token's bytes from the notation (decode.c). */
void puna_draft_pieces(puna_draft *d);
/* Ends the message of a failed draft with "; CURE", unless it has such an end or memory ran out. */
void puna_draft_suggest(puna_draft *d, const char *cure);
/* Hands over the tokenizer, or frees it if the draft has failed. */
puna_status puna_draft_finish(puna_draft *d, puna_tokenizer **out);

/* The token with this spelling, or -1. */
puna_token puna_vocabulary_find(const puna_tokenizer *t, const char *spelling);
/* The same, but only a token that plain text may give. */
puna_token puna_vocabulary_word(const puna_tokenizer *t, puna_str spelling);
/* Whether it falls back on <0xNN> tokens. Some leave out those of ASCII, whose characters they have. */
static inline bool puna_vocabulary_has_bytes(const puna_tokenizer *t) { return t->byte_ids[0x80] >= 0; }

/* ---- Running steps (encode.c) ---- */

enum { PUNA_SCRATCH_AREAS = 4 };

struct puna_encoder {
    const puna_tokenizer *t;
    const puna_text *input;
    puna_tokens *out;
    puna_status status;
    puna_error *err;

    bool begun; /* some of the text has been dealt with */
    puna_matcher *matcher;
    puna_buf rewritten[PUNA_MAX_STEPS];
    size_t written[PUNA_MAX_STEPS]; /* by each step, over all the pieces of the text */
    struct {
        char *bytes;
        size_t capacity;
    } scratch[PUNA_SCRATCH_AREAS];
    struct puna_recent_word *recent;
    size_t n_recent;
};

void puna_chain_step(puna_draft *d, puna_step step);
/* Adds a model's step, behind a memory of the words that the same text has had. */
void puna_chain_model(puna_draft *d, puna_step step);

/* Gives `text` to the step after `step`, unless it is empty. */
void puna_encoder_pass(puna_encoder *e, const puna_step *step, puna_str text);
/* The step's own buffer, emptied; and passing on what was written there. */
puna_buf *puna_encoder_buffer(puna_encoder *e, const puna_step *step);
void puna_encoder_pass_buffer(puna_encoder *e, const puna_step *step);
/* Memory for use until text is passed on. It keeps its contents as it grows. NULL once the encoder has failed. */
void *puna_encoder_scratch(puna_encoder *e, int area, size_t count, size_t size);
bool puna_encoder_search(puna_encoder *e, puna_search *search);
/* A negative token is left out. */
void puna_encoder_emit(puna_encoder *e, puna_token token);
/* Emits <0xNN> tokens for `text`, if the model has them all. */
bool puna_encoder_emit_bytes(puna_encoder *e, puna_str text);
void puna_encoder_release(puna_encoder *e);

/* ---- Steps that cut (added.c, dna.c, split.c) ---- */

/* Cuts out the added tokens. It takes any bytes, and passes on valid UTF-8, which all later steps rely on. */
void puna_chain_added_tokens(puna_draft *d);
/* Cuts out those that are PUNA_TOKEN_NORMALIZED. It follows the step above and the normalizers. */
void puna_chain_normalized_tokens(puna_draft *d);
/* Cuts out DNA. It goes first. */
void puna_chain_dna(puna_draft *d, bool auto_tags);

/* What becomes of a match. */
enum {
    PUNA_SPLIT_ISOLATE,
    PUNA_SPLIT_REMOVE,
    PUNA_SPLIT_JOIN_PREVIOUS,
    PUNA_SPLIT_JOIN_NEXT,
    PUNA_SPLIT_JOIN_MATCHES,
    PUNA_SPLIT_INVERT = 8 /* added to one of the above: matches and gaps swap roles */
};

/* NULL once the draft has failed. The step that is given a regex owns it. */
puna_regex *puna_draft_regex(puna_draft *d, const char *pattern);
puna_regex *puna_draft_literal(puna_draft *d, puna_str text);

void puna_chain_split(puna_draft *d, puna_regex *regex, size_t behavior);
void puna_chain_split_bert(puna_draft *d);

/* For a character class: Unicode's punctuation and all of ASCII's. */
#define PUNA_PUNCTUATION "\\p{P}$+<=>^`|~"
#define PUNA_GPT2_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* ---- Steps that rewrite (normalize.c, charsmap.c) ---- */

enum { PUNA_PREFIX_ALWAYS, PUNA_PREFIX_IF_MISSING, PUNA_PREFIX_IF_MISSING_AT_START };
enum { PUNA_NFD = 0, PUNA_NFC = 1, PUNA_NFKD = 2, PUNA_NFKC = PUNA_NFC | PUNA_NFKD };
enum { PUNA_BERT_CLEAN = 1, PUNA_BERT_SPACE_CHINESE = 2, PUNA_BERT_STRIP_ACCENTS = 4, PUNA_BERT_LOWERCASE = 8 };

void puna_chain_replace(puna_draft *d, puna_regex *regex, puna_str replacement);
/* The same for each space, without a search. */
void puna_chain_replace_spaces(puna_draft *d, puna_str replacement);
void puna_chain_delete(puna_draft *d, const char *pattern);
void puna_chain_prefix(puna_draft *d, puna_str prefix, size_t when);
void puna_chain_unicode(puna_draft *d, size_t form);
void puna_chain_lowercase(puna_draft *d);
void puna_chain_bert(puna_draft *d, unsigned options);
/* Spells each byte in GPT-2's printable alphabet. */
void puna_chain_byte_level(puna_draft *d);
int32_t puna_byte_level_character(uint8_t byte);
/* Writes those characters, at most two bytes for each of the text, and returns their length. */
size_t puna_byte_level_spell(puna_str text, uint8_t *spelled);
/* SentencePiece's table of replacements, applied as SentencePiece does or, `by_grapheme`, as tokenizer.json means. */
void puna_chain_charsmap(puna_draft *d, puna_str table, bool by_grapheme);

/* ---- Models (bpe.c, unigram.c, greedy.c) ---- */

typedef struct {
    /* Each is two tokens with `separator` between them, the first to apply coming first. Borrowed. If NULL, any two
     * tokens that spell a third are merged, by that one's score. */
    const puna_str *merges;
    size_t n_merges;
    char separator;
    bool whole_words;    /* a word that is a token is not taken apart */
    bool whole_newlines; /* the same, for a run of newlines only */
    bool fuse_unknown;
} puna_bpe;

void puna_chain_bpe(puna_draft *d, const puna_bpe *options);
void puna_chain_unigram(puna_draft *d);

typedef struct {
    puna_str start, continuation; /* the prefixes of a word's first token and of its others */
    size_t longest_word;          /* in characters */
} puna_wordpiece;

void puna_chain_wordpiece(puna_draft *d, const puna_wordpiece *options);
void puna_chain_longest_match(puna_draft *d);
