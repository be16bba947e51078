/* Puna: run language models from GGUF files and Hugging Face folders.
 *
 * Functions that can fail return a puna_status and, if `err` is not NULL, describe the cause there.
 * The library never prints, aborts or exits. Option structs carry their size so that they can grow:
 * start from the PUNA_*_INIT value and change what you need. Text is UTF-8. */
#ifndef PUNA_H
#define PUNA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(PUNA_BUILDING_LIBRARY)
#define PUNA_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define PUNA_API __attribute__((visibility("default")))
#else
#define PUNA_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* "MAJOR.MINOR.PATCH" */
PUNA_API const char *puna_version(void);

/* ---- Errors and messages ---- */

typedef enum {
    PUNA_OK = 0,
    PUNA_ERR_ARGUMENT = 1,    /* the caller passed something invalid */
    PUNA_ERR_MEMORY = 2,      /* host or device memory ran out */
    PUNA_ERR_IO = 3,          /* a file or a download failed */
    PUNA_ERR_FORMAT = 4,      /* a file or a template is malformed */
    PUNA_ERR_UNSUPPORTED = 5, /* well formed, but not implemented */
    PUNA_ERR_LIMIT = 6,       /* past the context size or another stated limit */
    PUNA_ERR_DEVICE = 7,      /* a GPU or its driver failed */
    PUNA_ERR_CANCELLED = 8
} puna_status;

typedef struct {
    puna_status status;
    char message[1020];
} puna_error;

typedef enum { PUNA_LOG_WARNING = 2, PUNA_LOG_INFO = 3, PUNA_LOG_DEBUG = 5 } puna_log_level;

/* Where the library reports. Either function may be NULL. Both run on the calling thread. */
typedef struct {
    void (*log)(void *user, puna_log_level level, const char *line);
    /* Return false to cancel the work. */
    bool (*progress)(void *user, const char *what, uint64_t bytes_done, uint64_t bytes_total);
    void *user;
} puna_reporter;

/* ---- Models ---- */

/* A model's files, tokenizer and chat template. Immutable, so threads may share it. */
typedef struct puna_model puna_model;

/* A LoRA adapter: a GGUF file or a PEFT folder. */
typedef struct {
    const char *path;
    float scale; /* for requests that give none: 1 applies it as it was trained, and 0 not at all */
} puna_adapter;

typedef struct {
    size_t size;
    const char *quant; /* "f16", "q4_0"...; NULL keeps a GGUF's types, and is q8_0 for safetensors (f16 for encoders) */
    const char *chat_template; /* Jinja source that replaces the model's, or NULL */
    puna_reporter reporter;    /* also used by the model's engines */
    /* "none", "mean", "cls", "last", "rank", or "auto" for the model's own: its requests then end in an embedding, and
     * generate nothing. NULL is "auto" for a model that was made to embed or rank. */
    const char *pooling;
    /* The encoders of images and sound: an mmproj GGUF file, or "auto" for those in the model's folder, if any. */
    const char *mmproj;
    int32_t image_min_tokens, image_max_tokens; /* where the model takes any size; zero: its own */
    const puna_adapter *adapters;
    size_t n_adapters;
} puna_model_options;
#define PUNA_MODEL_OPTIONS_INIT \
    { sizeof(puna_model_options), NULL, NULL, {NULL, NULL, NULL}, NULL, NULL, 0, 0, NULL, 0 }

/* `path` is a GGUF file (any shard of a split one) or a Hugging Face folder. `options` may be NULL. */
PUNA_API puna_status puna_model_load(const char *path, const puna_model_options *options, puna_model **out,
                                     puna_error *err);
PUNA_API void puna_model_free(puna_model *model);

/* The number of logits in a row. */
PUNA_API size_t puna_model_vocab_size(const puna_model *model);

/* ---- Prompts ---- */

typedef int32_t puna_token;
typedef struct puna_prompt puna_prompt;

enum {
    PUNA_ADD_SPECIAL = 1,  /* add the BOS and EOS tokens that the model asks for */
    PUNA_PARSE_SPECIAL = 2 /* control tokens spelled out in the text become tokens */
};

PUNA_API puna_status puna_prompt_from_text(const puna_model *model, const char *text, size_t length, unsigned flags,
                                           puna_prompt **out, puna_error *err);
PUNA_API puna_status puna_prompt_from_tokens(const puna_model *model, const puna_token *tokens, size_t count,
                                             puna_prompt **out, puna_error *err);

/* Applies the chat template. `chat_json` is an object of template variables:
 *     {"messages": [{"role": "user", "content": "Hello"}]}
 * "add_generation_prompt" defaults to true. A control token spelled out in a message stays text. */
PUNA_API puna_status puna_prompt_from_chat(const puna_model *model, const char *chat_json, puna_prompt **out,
                                           puna_error *err);

/* Both results belong to the prompt. The text ends in a NUL that `length` does not count. */
PUNA_API const puna_token *puna_prompt_tokens(const puna_prompt *prompt, size_t *count);
PUNA_API const char *puna_prompt_text(const puna_prompt *prompt, size_t *length);
PUNA_API void puna_prompt_free(puna_prompt *prompt);

/* ---- Engines ---- */

/* A model's weights on their devices, a cache, and the requests being served. */
typedef struct puna_engine puna_engine;

/* Zero and NULL choose a default. */
typedef struct {
    size_t size;
    const char *device;       /* a name that `puna devices` lists, or "none" for the CPU; the best by default */
    const char *cache_type_k; /* "f16", "q8_0", "q4_0"... */
    const char *cache_type_v;
    int32_t threads;
    int32_t context;       /* most tokens in one sequence; the trained length if that fits in memory */
    int32_t max_sequences; /* requests that run at once; the rest wait */
    int32_t chunk_tokens;  /* most tokens in one step */
} puna_engine_options;
#define PUNA_ENGINE_OPTIONS_INIT \
    { sizeof(puna_engine_options), NULL, NULL, NULL, 0, 0, 0, 0 }

/* The model must outlive the engine. `options` may be NULL. */
PUNA_API puna_status puna_engine_create(const puna_model *model, const puna_engine_options *options, puna_engine **out,
                                        puna_error *err);
PUNA_API void puna_engine_free(puna_engine *engine);

/* ---- Requests ---- */

typedef enum {
    PUNA_LOGITS_NONE = 0,
    PUNA_LOGITS_GENERATED = 1, /* the row that each new token was drawn from */
    PUNA_LOGITS_ALL = 2        /* a row for every token of the prompt too */
} puna_logits_mode;

#define PUNA_RANDOM_SEED UINT64_MAX

typedef struct {
    puna_token token;
    float bias; /* added to its logit; -INFINITY bans the token */
} puna_logit_bias;

typedef struct {
    size_t size;
    uint64_t seed;
    int32_t max_tokens; /* -1: until the model ends its reply or the context is full */
    float temperature;  /* 0 always takes the likeliest token */
    int32_t top_k;      /* 0: off */
    float top_p;
    float min_p;
    float repeat_penalty;
    float presence_penalty;
    float frequency_penalty;
    int32_t penalty_window; /* recent tokens that the penalties look at; -1: all */
    puna_logits_mode logits;
    bool ignore_eos;
    bool reuse_prefix; /* take what earlier requests left in the cache */
    void *user;        /* comes back in events */
    /* What the reply must follow: GBNF or the text of a JSON Schema, or neither. */
    const char *grammar;
    const char *json_schema;
    const puna_logit_bias *logit_bias;
    size_t n_logit_bias;
    size_t n_logprobs; /* if not zero, each token comes with its log-probability and those of so many likeliest */
    /* For the model's adapters, in their order; those beyond get 0. NULL: the scales that they were loaded with. */
    const float *adapter_scales;
    size_t n_adapter_scales;
} puna_request_options;
#define PUNA_REQUEST_OPTIONS_INIT \
    { \
        sizeof(puna_request_options), PUNA_RANDOM_SEED, -1, 0.8f, 40, 0.95f, 0.05f, 1.0f, 0.0f, 0.0f, 64, \
            PUNA_LOGITS_NONE, false, true, NULL, NULL, NULL, NULL, 0, 0, NULL, 0 \
    }

typedef uint64_t puna_request_id;

/* Queues a request, copying the prompt and the options. NULL `options` are the defaults, with the sampling values that
 * the model's files recommend. `id` may be NULL. Safe from any thread. */
PUNA_API puna_status puna_submit(puna_engine *engine, const puna_prompt *prompt, const puna_request_options *options,
                                 puna_request_id *id, puna_error *err);

/* Ends a request with PUNA_END_CANCELLED, unless it has ended already. Safe from any thread. */
PUNA_API void puna_cancel(puna_engine *engine, puna_request_id id);

/* Later releases may add kinds: skip those you do not know. */
typedef enum {
    PUNA_EVENT_TOKEN = 1,
    PUNA_EVENT_LOGITS = 2,
    PUNA_EVENT_END = 3,     /* the last event of every request */
    PUNA_EVENT_PROGRESS = 4 /* a step consumed part of the prompt, up to `position` */
} puna_event_kind;

typedef enum {
    PUNA_END_STOP = 1,    /* the model ended its reply */
    PUNA_END_LENGTH = 2,  /* max_tokens was reached */
    PUNA_END_CONTEXT = 3, /* the context is full */
    PUNA_END_CANCELLED = 4,
    PUNA_END_ERROR = 5
} puna_end_reason;

typedef struct {
    puna_token token;
    float logprob;
} puna_logprob;

typedef struct {
    puna_event_kind kind;
    puna_request_id request;
    void *user;
    /* TOKEN and END: new text, in whole characters and NUL-terminated. It may be empty, and is in other events. */
    const char *text;
    size_t text_length;
    puna_token token;    /* TOKEN */
    int32_t position;    /* TOKEN: its index in the sequence. LOGITS: that of the last token they have seen */
    const float *logits; /* LOGITS: puna_model_vocab_size values, before any penalty */
    /* END. PROGRESS has prompt_tokens, cached_tokens and the prompt_seconds so far. */
    puna_end_reason reason;
    const puna_error *error; /* for PUNA_END_ERROR */
    int32_t prompt_tokens, cached_tokens, generated_tokens;
    double prompt_seconds, generation_seconds;
    /* TOKEN, if n_logprobs was set: natural logarithms, as the model gave them before any bias, grammar or sampler */
    float logprob;
    const puna_logprob *top_logprobs; /* the likeliest first */
    size_t n_top_logprobs;
    /* END with PUNA_END_STOP, if the model embeds: a vector that is not normalised, one for each token if nothing is
     * pooled, or a score for each label */
    const float *embedding;
    size_t embedding_length;
} puna_event;

/* Runs the engine until any request has an event, and returns it; NULL when no request is left.
 * The event belongs to the engine and lasts until the next call. One thread at a time may call this. */
PUNA_API const puna_event *puna_next_event(puna_engine *engine);

#ifdef __cplusplus
}
#endif
#endif
