/* What the command line and the environment asked for. The options_*.c files say which flag fills which field. */
#pragma once

#include "cli/adapters.h"
#include "cli/args_tools.h"
#include "cli/console.h"

typedef struct puna_option puna_option;

typedef struct {
    const puna_option *option;
    const char *text;
} puna_setting;

typedef struct {
    puna_arena *arena; /* holds whatever the fields point to, other than the program's arguments */
    puna_console *console;
    char **words; /* those after the command's name */
    int n_words;
    const char *operand, *second_operand;
    const char *filter;

    /* `bench` varies these, the first most slowly. */
    puna_source_arg model;
    const char *quant;
    puna_int_arg embeddings;
    puna_int_arg fit_target, gpu_layers, cpu_expert_layers;
    struct {
        const char *mode;
        puna_int_arg main;
        const char *proportions;
        puna_int_arg timeout;
        struct puna_ranks *job; /* no flag: the ranks that this one leads */
    } split;
    const char *device, *tensor_overrides;
    puna_int_arg batch, ubatch;
    const char *cache_type_k, *cache_type_v;
    puna_int_arg threads;

    const char *hf_file, *hf_token, *model_url;
    bool offline;
    puna_int_arg batch_threads, context, parallel;

    struct {
        const char *mode, *fit;
        puna_int_arg least_context;
        bool maps, locks, is_direct;
    } load;
    struct {
        puna_int_arg ram, count, step;
    } checkpoints;
    struct {
        const char *folder, *slot_folder, *prompt_file;
        puna_int_arg folder_mib;
        bool keeps_idle_pages, saves_replies, is_read_only;
    } tiers;
    struct {
        const char *types;
        puna_source_arg model;
        bool uses_default;
        puna_int_arg most, least;
        puna_real_arg least_probability;
    } drafts;

    puna_adapter_list adapters;
    bool adapters_start_off;

    puna_text_list key_overrides;
    struct {
        const char *scaling;
        puna_real_arg base, factor, extrapolation, magnitude, beta_fast, beta_slow;
        puna_int_arg original_context;
    } rope;

    const char *prompt, *prompt_file;
    puna_source_arg system_prompt, chat_template;
    const char *template_variables, *transcript;
    const char *reasoning, *reasoning_effort, *reasoning_format, *budget_message;
    puna_int_arg reasoning_budget, preserve_reasoning;
    bool skip_chat_parsing;
    bool raw, expand_escapes, display_prompt, show_control_tokens, show_timings;

    struct {
        bool wanted, single_turn, multiline, simple, keep_history, waits_first;
        const char *input_prefix, *input_suffix, *server;
    } chat;

    struct {
        puna_text_list files;
        const char *projector, *projector_url, *folder;
        bool seeks_projector, offloads, fetches_urls;
        puna_int_arg min_tokens, max_tokens;
    } media;

    puna_text_list stops;
    bool context_shift;
    puna_int_arg keep;

    uint64_t seed;
    puna_int_arg max_tokens, top_k, penalty_window;
    puna_real_arg temperature, top_p, min_p, repeat_penalty, presence_penalty, frequency_penalty;
    bool ignore_eos;
    const char *logit_bias;
    puna_source_arg grammar, json_schema;
    puna_source_arg samplers; /* by name, or as a reference by letter */
    puna_real_arg top_n_sigma, typical_p, xtc_probability, xtc_threshold, dynatemp_range, dynatemp_exponent;
    puna_real_arg mirostat_tau, mirostat_eta, adaptive_target, adaptive_decay;
    puna_int_arg mirostat;

    struct {
        puna_real_arg multiplier, base;
        puna_int_arg allowed_length, window;
        puna_text_list breakers;
    } dry;

    struct {
        bool from_stdin, ids_only, show_count, no_bos, no_parse_special, expand_escapes;
    } tokenize;

    struct {
        const char *now, *reply;
        bool explain;
    } template;

    struct {
        puna_int_list prompt, generated, pairs, depth, sequences;
        puna_int_arg repetitions, delay;
        const char *format, *stderr_format;
        bool warm_up, progress, shared_prompt, generate_singly, unified_cache;
        /* Every value of the flags that take lists, in the order of their fields above. */
        puna_setting sweep[PUNA_MAX_LIST];
        size_t n_sweep;
    } bench;

    struct {
        const char *hosts, *prefix, *origins, *aliases, *api_keys, *api_key_file, *key_file, *certificate_file;
        puna_int_arg port, timeout, ping_interval;
        puna_real_arg stall_timeout;
        bool page, slots, metrics, cache_prompt, prefill, suffix_first;
        const char *page_folder;
    } serve;

    struct {
        const char *folder, *preset;
        puna_int_arg most, autoloads, sleep;
        bool may_manage;
        bool is_default; /* when no model is named */
        /* The rest is for a router's child. */
        struct puna_routed *routed;
        const struct puna_ini_setting *settings; /* up to one without a key; set before parsing */
        uint64_t ram;
    } router;

    struct {
        bool ranks;
        const char *pooling, *format, *separator, *pair_separator;
        puna_int_arg norm;
    } embed;

    puna_tool_args tool;

    bool help, version, list_devices, list_cache, prints_flags, verbose, log_disable;
    puna_int_arg verbosity;
    const char *log_file;
    const char *notices; /* a line for each flag that was ignored and each file of settings, or NULL */
} puna_args;

static inline bool puna_args_want_chat(const puna_args *args) { return args->chat.wanted || args->chat.waits_first; }
