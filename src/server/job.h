/* The one kind of request that every dialect is translated to, and the one kind of event that it is answered from. */
#pragma once

#include "chat/attachments.h"
#include "chat/turn.h"
#include "engine/shift.h"
#include "sample/logprobs.h"
#include "server/state.h"

enum {
    PUNA_MAX_CHOICES = 256,    /* prompts times n */
    PUNA_MAX_INPUTS = 4096,    /* to embed or rank */
    PUNA_MAX_VALUES = 1 << 24, /* in all their results */
    PUNA_MAX_STOPS = 256,
    PUNA_MAX_STOP_BYTES = 1024,
    PUNA_MAX_HELD_SCORES = 1 << 18 /* log-probabilities that wait for one reply or event */
};

typedef enum { PUNA_STOP_NONE, PUNA_STOP_EOS, PUNA_STOP_WORD, PUNA_STOP_LIMIT, PUNA_STOP_CONTEXT } puna_stop;

/* A token with its log-probability, which the first of an echoed prompt lacks. */
typedef struct {
    puna_token token;
    bool has_logprob;
    float logprob;
    puna_logprob *top;
    size_t n_top;
} puna_score;

typedef struct puna_job puna_job;

/* One reply to one prompt. The engine sees several requests if a reasoning budget or a context shift restarts it. */
typedef struct {
    puna_job *job;
    int index, slot; /* the slot is -1 unless it has one */
    const puna_prompt *prompt;
    puna_chat_turn *turn; /* NULL for plain text, which goes to `plain` */
    puna_chat_reply plain;
    puna_detokenizer detokenizer;
    puna_tokens generated;
    puna_tokens window; /* what the engine's sequence holds, if the context may shift */
    puna_score *scores; /* not yet sent */
    size_t n_scores, scores_capacity;

    puna_request_id request; /* zero once it has ended */
    bool holds_slot, is_over_budget, was_shifted, has_new_line;
    puna_stop stop;
    puna_str stop_word;
    size_t cleared, cleared_calls; /* of the content and the calls: no stop can take these back */
    size_t scanned;                /* of the content, for line ends */
    int32_t indent;                /* of the last line, while it has nothing else; otherwise -1 */
    struct {
        size_t reasoning, content, calls, tokens;
        bool has_open_call; /* after those calls */
        size_t arguments;   /* of that one */
    } sent;

    int32_t prompt_tokens, cached_tokens, read_tokens, reasoning_tokens;
    double prompt_seconds, generation_seconds;
    int64_t prompt_done_ns;
    puna_draft_counts drafts, request_drafts; /* of all its requests, and of the current one */

    float *embedding; /* in place of a reply, if the model embeds */
    size_t embedding_length;

    bool has_echoed;    /* for the dialect */
    size_t text_offset; /* likewise */
} puna_choice;

/* What a choice has gained. A reply that is not streamed is one delta. */
typedef struct {
    puna_choice *choice;
    puna_str reasoning, content;
    const puna_chat_call *calls;
    size_t first_call, n_calls; /* the first is the index of calls[0] in the whole reply */
    bool continues_call;        /* calls[0] began in an earlier delta */
    size_t sent_arguments;      /* the bytes of it that went there */
    const puna_token *tokens;
    size_t n_tokens;
    const puna_score *scores;
    size_t n_scores;
    bool is_progress; /* it has only read more of the prompt */
    bool is_last;
} puna_delta;

static inline bool puna_delta_has_output(const puna_delta *delta) {
    return delta->content.length || delta->reasoning.length || delta->n_calls || delta->n_scores;
}

static inline puna_str puna_delta_arguments(const puna_delta *delta, size_t call) {
    const puna_str all = puna_buf_str(&delta->calls[call].arguments);
    return puna_str_part(all, call == 0 ? delta->sent_arguments : 0, all.length);
}

/* Called on the engine's thread. */
typedef struct {
    const char *id_prefix;
    /* For a stream. `begin` and `end` may be NULL. */
    void (*begin)(puna_job *job);
    void (*add)(puna_job *job, const puna_delta *delta);
    void (*end)(puna_job *job);
    /* Otherwise. It has a delta for each choice. If NULL, the reply is the content, as plain text. */
    json_t *(*whole)(puna_job *job, const puna_delta *deltas);
    bool shows_progress;
    bool streams_calls; /* in pieces */
    /* In place of all those, if the model embeds. It writes the reply itself. */
    void (*embedded)(puna_job *job);
} puna_dialect;

struct puna_job {
    puna_exchange *exchange;
    const puna_dialect *dialect;
    json_t *request; /* in the terms of OpenAI's chat, with llama.cpp's additions */
    puna_buf id;
    int64_t created, received_ns;
    puna_arena arena;

    puna_request_options options;
    puna_sampling sampling;
    const puna_grammar *grammar; /* the server's or the next one; or NULL */
    puna_grammar *own_grammar;
    bool has_gbnf; /* in a chat, whose reply is then not parsed */
    bool has_lazy_grammar;
    const puna_str *stops, *preserved; /* the second are control tokens that plain text shows */
    size_t n_stops, n_preserved;
    int32_t slot;                 /* that the client named, or -1 */
    int32_t copies, top_logprobs; /* the second is -1 if no log-probabilities are wanted */
    int32_t kept_tokens, min_indent, max_generation_ms;
    bool is_stream, echoes, wants_usage, wants_progress, wants_tokens, wants_timings;

    puna_prompt **prompts; /* of plain text */
    size_t n_prompts;
    puna_choice *choices;
    size_t n_choices, n_running, held_scores;
    puna_logprobs prompt_logprobs;
    struct {
        int32_t norm, dimensions; /* the second is zero for all */
        bool is_base64, truncates;
    } vectors;
    bool has_begun, has_failed;
    puna_job *previous, *next; /* among those in the engine */

    /* For a dialect whose reply is a series of blocks. */
    struct {
        puna_reply_part part; /* of the one that is open */
        int count, events;
        puna_buf text;
        json_t *closed;
    } blocks;
    json_t *source; /* the client's request, if the dialect needs it for the reply */
};

/* ---- job.c: each leaves a job in the exchange, which keeps a reference to the request ---- */

/* A NULL request stands for a lack of memory. */
puna_status puna_job_for_chat(puna_exchange *x, const puna_dialect *dialect, json_t *request, puna_error *err);
/* From "prompt": text, tokens, a mix of both, or a list of such. */
puna_status puna_job_for_text(puna_exchange *x, const puna_dialect *dialect, json_t *request, puna_error *err);
/* Either of those, with files that have been read: "messages" has bare parts for them, or else "prompt" markers. */
puna_status puna_job_for_files(puna_exchange *x, const puna_dialect *dialect, json_t *request,
                               const puna_attachments *files, puna_error *err);
/* With a choice for each input, and its prompt empty. Once those are filled, call the next function. */
puna_status puna_job_for_inputs(puna_exchange *x, const puna_dialect *dialect, json_t *request, size_t count,
                                puna_error *err);
puna_status puna_job_check_inputs(puna_job *job, puna_error *err);
void puna_job_free(puna_job *job);

/* The prompt of a chat request, with no job. The caller frees the turn. */
puna_status puna_chat_begin(puna_exchange *x, json_t *request, puna_chat_turn **out, puna_error *err);
/* Replies with {"input_tokens": N}. */
puna_status puna_chat_count_tokens(puna_exchange *x, json_t *request, puna_error *err);

/* As against a list that is one prompt, with token ids in it. */
bool puna_is_list_of_prompts(const json_t *value);
/* Appends the tokens of text, of ids, or of a list of both. PUNA_ADD_SPECIAL acts on text that comes first. */
puna_status puna_tokens_read(const puna_model *model, const json_t *value, unsigned flags, puna_tokens *out,
                             puna_error *err);

/* ---- settings.c ---- */

/* Lays the request's fields over the server's defaults. */
puna_status puna_job_read_settings(puna_job *job, puna_error *err);
/* adapters.c: from "lora", or else the server's scales as they are now. */
puna_status puna_job_read_adapters(puna_job *job, puna_error *err);
/* Under llama.cpp's names. */
json_t *puna_settings_describe(const puna_request_options *options, const puna_sampling *sampling);

/* ---- choice.c ---- */

static inline const puna_chat_reply *puna_choice_reply(const puna_choice *choice) {
    return choice->turn ? puna_chat_turn_reply(choice->turn) : &choice->plain;
}

static inline bool puna_choice_was_cut(const puna_choice *choice) { return choice->stop >= PUNA_STOP_LIMIT; }

/* A whole one, that the client gets. */
bool puna_choice_has_call(const puna_choice *choice);

/* Both set `stop` if the text calls for it. */
puna_status puna_choice_add_token(puna_choice *choice, const puna_event *event, puna_error *err);
puna_status puna_choice_finish(puna_choice *choice, puna_stop stop, puna_error *err);
/* Scores the prompt's next token, for an echo. */
puna_status puna_choice_add_logits(puna_choice *choice, const puna_event *event, puna_error *err);

/* All that has not been sent. It lasts until puna_choice_mark_sent. */
puna_delta puna_choice_delta(puna_choice *choice);
void puna_choice_mark_sent(puna_choice *choice);
void puna_choice_clear(puna_choice *choice);
