/* What the program needs of an engine beyond the public API. */
#pragma once

#include "backend/devices.h"
#include "engine/model.h"
#include "grammar/grammar.h"
#include "split/options.h"

/* How weights come into host memory. A model that does not fit there gets the first, whatever was asked. */
typedef enum {
    PUNA_LOAD_AUTO,    /* read into memory, or used from the mapped file if RAM is short */
    PUNA_LOAD_READ,    /* read into memory */
    PUNA_LOAD_LOCKED,  /* and kept from swap, with all else that the process holds by then */
    PUNA_LOAD_UNCACHED /* and dropped from the system's file cache */
} puna_load_mode;

/* Speculative decoding. Zeroed: off. */
typedef struct {
    bool uses_ngrams;
    bool only_on_cpu;                     /* the same, if no GPU is used */
    int32_t most, least;                  /* tokens in a draft; zero: the defaults */
    const char *model_path, *model_quant; /* of a draft model, or NULL; read only while the engine is created */
    bool uses_predictor;          /* the model's own extra layer, or that of `model_path`; see puna_model_extras */
    puna_key_overrides overrides; /* the model's, for that layer; read only while the engine is created */
    float least_probability;      /* a guess that it thinks less likely ends its draft */
} puna_speculation_options;

/* Where the cache goes when the devices are full. Zeroed: checkpoints to RAM, and nothing else. */
typedef struct {
    bool keeps_idle_pages; /* in RAM too */
    bool has_named_files;  /* so that it needs a puna_store even without a folder */
    const char *folder;    /* of the disk tier, or NULL; read only while the engine is created */
    uint64_t folder_bytes;
} puna_tier_options;

static inline bool puna_drafts_with_weights(const puna_speculation_options *options) {
    return options->model_path || options->uses_predictor;
}

/* Memory that counts as free, but that another engine is going to take. */
typedef struct {
    uint64_t host, gpu;
    puna_device device; /* that GPU */
} puna_claim;

/* llama.cpp's placement flags. Zeroed: fit everything automatically. */
typedef struct {
    bool has_gpu_layers;
    int32_t gpu_layers;           /* -ngl: the last so many layers, the output counting as one */
    int32_t cpu_expert_layers;    /* --n-cpu-moe; INT32_MAX for --cpu-moe */
    const char *tensor_overrides; /* --override-tensor: "REGEX=DEVICE,..." or NULL */
    int32_t batch_threads;        /* -tb; zero: as many as for one token */
    bool has_margin;
    uint64_t margin_bytes; /* --fit-target: left free on a GPU */
    int32_t least_context; /* --fit-ctx; zero: the default */
    bool is_exact;         /* --fit off: lower nothing to fit in memory */
    puna_load_mode load_mode;
    int32_t outputs; /* rows of logits that a step may give, if more than the sequences need */
    bool has_cache_ram, has_checkpoints, has_checkpoint_step;
    uint64_t cache_ram;      /* --cache-ram, in bytes */
    int32_t checkpoints;     /* --ctx-checkpoints */
    int32_t checkpoint_step; /* --checkpoint-min-step */
    bool encoders_on_host;   /* --no-mmproj-offload */
    puna_speculation_options speculation;
    puna_tier_options tiers;
    puna_split_options split;
    uint64_t host_free; /* RAM to count on, where other models have a claim; zero: what the system says is free */
    uint64_t gpu_freed; /* plans as if the GPU had this much more */
    puna_claim claimed; /* by the draft model; the engine sets it */
} puna_placement_options;

/* puna_engine_create with placement flags. */
puna_status puna_engine_create_placed(const puna_model *model, const puna_engine_options *options,
                                      const puna_placement_options *placement, puna_engine **out, puna_error *err);

/* What an engine may run on. */
typedef struct {
    puna_device_list devices;
    uint64_t host_free; /* bytes of RAM */
} puna_machine;

/* puna_engine_create_placed on the given devices and memory; NULL looks for them. `placement` may be NULL too. */
puna_status puna_engine_create_on(const puna_machine *machine, const puna_model *model,
                                  const puna_engine_options *options, const puna_placement_options *placement,
                                  puna_engine **out, puna_error *err);

/* Appends the plan that puna_engine_create_placed would follow, as lines of text. Loads nothing. */
puna_status puna_engine_describe_fit(const puna_model *model, const puna_engine_options *options,
                                     const puna_placement_options *placement, puna_buf *out, puna_error *err);

/* The same plan as one line of flags. */
puna_status puna_engine_describe_flags(const puna_model *model, const puna_engine_options *options,
                                       const puna_placement_options *placement, puna_buf *out, puna_error *err);

/* The options in force, with no default left open. `device` is the GPU if one is used. */
const puna_engine_options *puna_engine_settings(const puna_engine *engine);
const puna_device *puna_engine_device(const puna_engine *engine);

typedef struct {
    uint64_t drafts, tokens, accepted;
} puna_draft_counts;

typedef struct {
    uint64_t steps, sequences; /* the second is the sum over all steps */
    puna_error failure;        /* of the last step or measurement, if it failed */
    puna_draft_counts drafts;
    puna_draft_counts event_drafts; /* so far, of the request that the last event was for */
} puna_engine_record;

bool puna_engine_speculates(const puna_engine *engine);

/* Both are for the thread that takes the events. The second says whether the next event comes without a step. */
const puna_engine_record *puna_engine_history(const puna_engine *engine);
bool puna_engine_has_event(const puna_engine *engine);

/* What a request may have besides its public options. The pointers are copied, and may be NULL. */
typedef struct {
    const puna_sampling *sampling;
    const puna_grammar *grammar; /* made for the model's tokenizer, or for none */
    int32_t first_logits;        /* PUNA_LOGITS_ALL starts at this token of the prompt */
} puna_request_extras;

puna_status puna_submit_with(puna_engine *engine, const puna_prompt *prompt, const puna_request_options *options,
                             puna_request_extras extras, puna_request_id *id, puna_error *err);

/* A timed test on fresh random tokens, through the ordinary scheduler and with no prefix reuse. Every sequence is
 * filled to `depth` untimed, reads `prompt` tokens, and then takes `generated` steps of one token with its logits. */
typedef struct {
    int32_t sequences, depth, prompt, generated;
    bool shared_prompt;   /* the prompt is computed once for all sequences */
    bool generate_singly; /* one sequence after another */
    uint64_t seed;
} puna_workload;

typedef struct {
    int64_t prompt_ns, generation_ns;
} puna_timing;

/* The engine must be idle. */
puna_status puna_engine_measure(puna_engine *engine, const puna_workload *workload, puna_timing *out, puna_error *err);
