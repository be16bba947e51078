#include "cli/options.h"

#include "base/thread.h"

enum {
    RUN = PUNA_CMD_RUN,
    BENCH = PUNA_CMD_BENCH,
    BATCHED = PUNA_CMD_BATCHED_BENCH,
    TOKENIZE = PUNA_CMD_TOKENIZE,
    TEMPLATE = PUNA_CMD_TEMPLATE,
    FIT = PUNA_CMD_FIT,
    CHECK = PUNA_CMD_CHECK,
    SERVE = PUNA_CMD_SERVE,
    REPLY = RUN | SERVE,                    /* the commands that write replies */
    ENGINE = REPLY | BENCH | BATCHED | FIT, /* the commands that place a model on devices */
    MODEL = ENGINE | TOKENIZE,              /* those that read one */
    ALL = PUNA_CMD_ALL
};

enum { MAX_TOKENS = 1 << 28, MAX_SEQUENCES = 1 << 16 };

#define FIELD(kind_name, field) .kind = PUNA_OPT_##kind_name, .offset = offsetof(puna_args, field)
#define RANGE(kind_name, field, least, most) FIELD(kind_name, field), .min = (least), .max = (most)
#define IGNORED(reason) .kind = PUNA_OPT_IGNORED, .help = (reason)
#define REFUSED(feature) .kind = PUNA_OPT_REFUSED, .help = (feature)

static const puna_option model_options[] = {
    {"-m --model", "PATH", MODEL, FIELD(DIRECT, model), .env = "MODEL", .swept = true,
     .help = "A GGUF file or a Hugging Face folder"},
    {"-hf -hfr --hf-repo", "USER/REPO[:QUANT]", MODEL, FIELD(REFERENCE, model), .env = "HF_REPO", .swept = true,
     .help = "A model on the Hugging Face hub, downloaded once"},
    {"-hff --hf-file", "NAME", MODEL, FIELD(TEXT, hf_file), .env = "HF_FILE",
     .help = "The exact file to take from that repository"},
    {"-hft --hf-token", "TOKEN", MODEL, FIELD(TEXT, hf_token),
     .help = "The token for a gated repository (default: HF_TOKEN)"},
    {"--offline", NULL, MODEL, FIELD(SWITCH, offline), .env = "OFFLINE", .help = "Use only what is downloaded already"},
    {"--quant", "TYPE", ENGINE, FIELD(TEXT, quant), .swept = true,
     .help = "Convert weights to f32, f16, q8_0, q4_0... while loading (default: q8_0 for safetensors)"},
    {"--override-kv", "KEY=TYPE:VALUE", MODEL, FIELD(TEXTS, key_overrides),
     .help = "Replace one of the model's keys with an int, float, bool or str; may be a list, or repeated"},
    {"-cl --cache-list", NULL, MODEL, FIELD(SWITCH, list_cache), .help = "List the downloaded models and exit"},
};

static const puna_option rope_options[] = {
    {"--rope-scaling", "none|linear|yarn", ENGINE, FIELD(CHOICE, rope.scaling), .env = "ROPE_SCALING_TYPE",
     .help = "How to stretch the context (default: the model's, or linear)"},
    {"--rope-scale", "X", ENGINE, RANGE(REAL, rope.factor, 0, 1e9), .env = "ROPE_SCALE",
     .help = "Stretch it X times; -c sets the new size (default: the model's, or 1)"},
    {"--rope-freq-scale", "X", ENGINE, RANGE(INVERSE, rope.factor, 0, 1e6), .env = "ROPE_FREQ_SCALE",
     .help = "The same as --rope-scale 1/X"},
    {"--rope-freq-base", "X", ENGINE, RANGE(REAL, rope.base, 0, 1e29), .env = "ROPE_FREQ_BASE",
     .help = "The base of the frequencies (default: 0, the model's)"},
    {"--yarn-orig-ctx", "N", ENGINE, RANGE(INT, rope.original_context, 0, INT32_MAX), .env = "YARN_ORIG_CTX",
     .help = "YaRN: the context before stretching (default: 0, the model's)"},
    {"--yarn-ext-factor", "X", ENGINE, RANGE(REAL, rope.extrapolation, -1, 1), .env = "YARN_EXT_FACTOR",
     .help = "How far high frequencies are spared; 0 is linear scaling (default: 1 with yarn)"},
    {"--yarn-attn-factor", "X", ENGINE, RANGE(REAL, rope.magnitude, -1, 1e9), .env = "YARN_ATTN_FACTOR",
     .help = "A further factor on queries and keys (default: the model's, or 1)"},
    {"--yarn-beta-fast", "X", ENGINE, RANGE(REAL, rope.beta_fast, -1, 1e9), .env = "YARN_BETA_FAST",
     .help = "Spare the frequencies that turn over X times in that context (default: the model's, or 32)"},
    {"--yarn-beta-slow", "X", ENGINE, RANGE(REAL, rope.beta_slow, -1, 1e9), .env = "YARN_BETA_SLOW",
     .help = "Slow in full those that turn under X times (default: the model's, or 1)"},
};

static const puna_option server_options[] = {
    {"--host", "ADDRESSES", SERVE, FIELD(TEXT, serve.hosts), .env = "HOST",
     .help = "Where to listen, with commas between; a name that ends in .sock is a Unix socket (default: 127.0.0.1)"},
    {"--port", "N", SERVE, RANGE(INT, serve.port, 0, 65535), .env = "PORT",
     .help = "The port; 0 takes a free one and reports it (default: 8080)"},
    {"-a --alias", "NAMES", SERVE, FIELD(TEXT, serve.aliases), .env = "ALIAS",
     .help = "The model's names, with commas between; replies carry the first (default: the file's)"},
    {"--api-key", "KEYS", SERVE, FIELD(JOINED, serve.api_keys), .env = "API_KEY",
     .help = "Keys that clients must send, with commas between (default: LLAMA_API_KEY, or none)"},
    {"--api-key-file", "FILE", SERVE, FIELD(TEXT, serve.api_key_file), .env = "API_KEY_FILE",
     .help = "More keys, one on each line"},
    {"--cors-origins", "ORIGINS", SERVE, FIELD(TEXT, serve.origins), .env = "CORS_ORIGINS",
     .help = "Other sites whose pages may use the server, with commas between; * is all, and localhost any local one"},
    {"--ssl-key-file", "FILE", SERVE, FIELD(TEXT, serve.key_file), .env = "SSL_KEY_FILE",
     .help = "Serve HTTPS with this private key, in PEM"},
    {"--ssl-cert-file", "FILE", SERVE, FIELD(TEXT, serve.certificate_file), .env = "SSL_CERT_FILE",
     .help = "Its certificate chain, in PEM"},
    {"--api-prefix", "PREFIX", SERVE, FIELD(TEXT, serve.prefix), .env = "API_PREFIX",
     .help = "Put every route below a path, such as /llm"},
    {"-to --timeout", "SECONDS", SERVE, RANGE(INT, serve.timeout, 0, INT32_MAX), .env = "TIMEOUT",
     .help = "Close a connection whose client is silent or does not read for so long; 0 is never (default: 3600)"},
    {"--sse-ping-interval", "SECONDS", SERVE, RANGE(INT, serve.ping_interval, -1, INT32_MAX),
     .env = "SSE_PING_INTERVAL",
     .help = "Send a comment when a stream is silent for so long; -1 is never (default: 30)"},
    {"--stall-timeout", "SECONDS", SERVE, RANGE(REAL, serve.stall_timeout, 0, 1e9),
     .help = "/health fails while one step takes longer; 0 is never (default: 300)"},
    {"--metrics", NULL, SERVE, FIELD(SWITCH, serve.metrics), .env = "ENDPOINT_METRICS", .help = "Serve /metrics"},
    {"--slots", NULL, SERVE, FIELD(SWITCH, serve.slots), .negative = "--no-slots", .env = "ENDPOINT_SLOTS",
     .help = "Serve /slots (default: on)"},
    {"--ui --webui", NULL, SERVE, FIELD(SWITCH, serve.page), .negative = "--no-ui --no-webui", .env = "UI WEBUI",
     .help = "Serve the web page (default: on)"},
};

static const puna_option prompt_options[] = {
    {"-p --prompt", "TEXT", RUN | TOKENIZE, FIELD(TEXT, prompt), .help = "The prompt"},
    {"-f --file", "FILE", RUN | TOKENIZE, FIELD(TEXT, prompt_file),
     .help = "Read the prompt from a file, or from standard input for -"},
    {"-sys --system-prompt", "TEXT", RUN, FIELD(DIRECT, system_prompt), .help = "The system prompt"},
    {"-sysf --system-prompt-file", "FILE", RUN, FIELD(REFERENCE, system_prompt),
     .help = "Read the system prompt from a file"},
    {"-e --escape", NULL, RUN, FIELD(SWITCH, expand_escapes), .negative = "--no-escape",
     .help = "Expand \\n, \\t, \\xNN and the like in -p and -sys (default: off)"},
    {"--raw -no-cnv --no-conversation", NULL, RUN, FIELD(SWITCH, raw),
     .help = "Continue the text as it is, with no chat template"},
    {"--chat-template", "JINJA", REPLY, FIELD(DIRECT, chat_template), .env = "CHAT_TEMPLATE",
     .help = "A template to use in place of the model's"},
    {"--chat-template-file", "FILE", REPLY, FIELD(REFERENCE, chat_template), .env = "CHAT_TEMPLATE_FILE",
     .help = "Read that template from a file"},
    {"--chat-template-kwargs", "JSON", REPLY, FIELD(TEXT, template_variables), .env = "CHAT_TEMPLATE_KWARGS",
     .help = "An object of further variables for the template"},
    {"-rea --reasoning", "on|off|auto", REPLY, FIELD(CHOICE, reasoning), .env = "REASONING",
     .help = "Whether the model thinks first, if its template has the choice (default: auto)"},
    {"--reasoning-effort", "LEVEL", REPLY, FIELD(TEXT, reasoning_effort), .env = "REASONING_EFFORT",
     .help = "How long it thinks, such as low or high, if its template has the choice"},
    {"--reasoning-budget", "N", REPLY, RANGE(INT, reasoning_budget, -1, MAX_TOKENS), .env = "THINK_BUDGET",
     .help = "End the thinking after this many tokens (default: -1, no limit)"},
    {"--reasoning-budget-message", "TEXT", REPLY, FIELD(TEXT, budget_message), .env = "THINK_BUDGET_MESSAGE",
     .help = "Words that then close the thinking, as if the model wrote them"},
    {"--reasoning-format", "auto|none|deepseek|deepseek-legacy", REPLY | TEMPLATE, FIELD(CHOICE, reasoning_format),
     .env = "THINK",
     .help = "none and deepseek-legacy leave the thinking in the reply (default: auto, which sets it apart)"},
    {"--reasoning-preserve", NULL, REPLY, RANGE(CONSTANT, preserve_reasoning, 0, 1),
     .negative = "--no-reasoning-preserve", .env = "REASONING_PRESERVE",
     .help = "Keep the thinking of earlier replies in the prompt, if the template has the choice"},

    {"--skip-chat-parsing", NULL, REPLY, FIELD(SWITCH, skip_chat_parsing), .negative = "--no-skip-chat-parsing",
     .env = "SKIP_CHAT_PARSING", .help = "Print the reply as the model writes it, markers included"},
    {"--prefill-assistant", NULL, SERVE, FIELD(SWITCH, serve.prefill), .negative = "--no-prefill-assistant",
     .env = "PREFILL_ASSISTANT", .help = "Continue a last message that is the assistant's (default: on)"},
    {"--now", "TIME", TEMPLATE, FIELD(TEXT, template.now),
     .help = "The time for strftime_now, such as 2026-01-05T09:07:03"},
    {"--parse", "FILE", TEMPLATE, FIELD(TEXT, template.reply),
     .help = "Print the assistant's message for this reply to the prompt, as JSON"},
    {"--explain", NULL, TEMPLATE, FIELD(SWITCH, template.explain),
     .help = "Show how the template marks reasoning and tool calls"},
    {"--display-prompt", NULL, RUN, FIELD(SWITCH, display_prompt), .negative = "--no-display-prompt",
     .help = "Print the prompt as the model gets it before the reply (default: off)"},
    {"-sp --special", NULL, REPLY, FIELD(SWITCH, show_control_tokens), .help = "Print the reply's control tokens too"},
    {"-o --output --output-file", "FILE", RUN, FIELD(TEXT, transcript), .help = "Write the conversation to a file too"},
    {"--show-timings", NULL, RUN, FIELD(SWITCH, show_timings), .negative = "--no-show-timings", .env = "SHOW_TIMINGS",
     .help = "Report the speed after each reply (default: on)"},
    {"--stdin", NULL, TOKENIZE, FIELD(SWITCH, tokenize.from_stdin), .help = "Read the prompt from standard input"},
    {"-e --escape", NULL, TOKENIZE, FIELD(SWITCH, tokenize.expand_escapes), .negative = "--no-escape",
     .help = "Expand \\n, \\t, \\xNN and the like (default: on)"},
    {"--no-bos", NULL, TOKENIZE, FIELD(SWITCH, tokenize.no_bos), .help = "Add no start or end token"},
    {"--no-parse-special", NULL, TOKENIZE, FIELD(SWITCH, tokenize.no_parse_special),
     .help = "Treat control tokens in the prompt as text"},
    {"--ids", NULL, TOKENIZE, FIELD(SWITCH, tokenize.ids_only), .help = "Print only the ids, as [1, 2, 3]"},
    {"--show-count", NULL, TOKENIZE, FIELD(SWITCH, tokenize.show_count), .help = "Print the number of tokens too"},
};

static const puna_option chat_options[] = {
    {"-cnv --conversation -i --interactive", NULL, RUN, FIELD(SWITCH, chat.wanted),
     .help = "Chat after answering the prompt; each piped line is a message"},
    {"-st --single-turn", NULL, RUN, FIELD(SWITCH, chat.single_turn), .help = "Leave after the first reply"},
    {"-mli --multiline-input", NULL, RUN, FIELD(SWITCH, chat.multiline),
     .help = "Enter starts a new line, and a line that ends in \\ sends the message"},
    {"--simple-io", NULL, RUN, FIELD(SWITCH, chat.simple), .help = "Read plain lines, with no editing keys"},
    {"--history", NULL, RUN, FIELD(SWITCH, chat.keep_history), .negative = "--no-history",
     .help = "Keep the lines typed for later runs (default: on)"},
};

static const puna_option sampling_options[] = {
    {"-n --predict --n-predict", "N", REPLY, RANGE(INT, max_tokens, -2, INT32_MAX), .env = "N_PREDICT",
     .help = "The most tokens in a reply (default: -1, no limit)"},
    {"-s --seed", "N", REPLY, FIELD(SEED, seed), .help = "The random seed (default: -1, a new one each time)"},
    {"--temp --temperature", "X", REPLY, RANGE(REAL, temperature, -1000, 1000),
     .help = "Temperature; 0 takes the likeliest token (default: the model's, or 0.8)"},
    {"--top-k", "N", REPLY, RANGE(INT, top_k, -1, INT32_MAX), .env = "TOP_K",
     .help = "Keep the N likeliest tokens; 0 is off (default: the model's, or 40)"},
    {"--top-p", "X", REPLY, RANGE(REAL, top_p, 0, 1),
     .help = "Keep the likeliest tokens that add up to X; 1 is off (default: the model's, or 0.95)"},
    {"--min-p", "X", REPLY, RANGE(REAL, min_p, 0, 1),
     .help = "Drop tokens under X times the likeliest; 0 is off (default: the model's, or 0.05)"},
    {"--repeat-penalty", "X", REPLY, RANGE(REAL, repeat_penalty, 0.001, 1000),
     .help = "Scale down the logits of recent tokens; 1 is off (default: the model's, or 1)"},
    {"--presence-penalty", "X", REPLY, RANGE(REAL, presence_penalty, -1000, 1000),
     .help = "Subtract X from the logits of recent tokens (default: 0)"},
    {"--frequency-penalty", "X", REPLY, RANGE(REAL, frequency_penalty, -1000, 1000),
     .help = "Subtract X for each time that a token was seen (default: 0)"},
    {"--repeat-last-n", "N", REPLY, RANGE(INT, penalty_window, -1, INT32_MAX),
     .help = "How many tokens count as recent; -1 is all (default: the model's, or 64)"},
    {"--ignore-eos", NULL, REPLY, FIELD(SWITCH, ignore_eos), .help = "Never let the model end its reply"},
    {"-l --logit-bias", "ID+BIAS", REPLY, FIELD(JOINED, logit_bias),
     .help = "Add to a token's logit, as in 15043+1 or 15043-inf; may be repeated"},
};

static const puna_option structure_options[] = {
    {"--grammar", "GBNF", REPLY, FIELD(DIRECT, grammar), .help = "A grammar that each reply must follow"},
    {"--grammar-file", "FILE", REPLY, FIELD(REFERENCE, grammar), .help = "The same, from a file"},
    {"-j --json-schema", "JSON", REPLY, FIELD(DIRECT, json_schema),
     .help = "A JSON Schema that each reply must satisfy; {} is any object"},
    {"-jf --json-schema-file", "FILE", REPLY, FIELD(REFERENCE, json_schema), .help = "The same, from a file"},
};

static const puna_option rarer_sampling_options[] = {
    {"--samplers", "NAMES", REPLY, FIELD(DIRECT, samplers),
     .help = "The samplers to use, in order (default: the model's, or "
             "penalties; dry; top_n_sigma; top_k; typ_p; top_p; min_p; xtc; temperature)"},
    {"--sampler-seq --sampling-seq", "LETTERS", REPLY, FIELD(REFERENCE, samplers),
     .help = "The same, with a letter for each (default: edskypmxt)"},
    {"--dry-multiplier", "X", REPLY, RANGE(REAL, dry.multiplier, 0, 1000),
     .help = "DRY: the penalty for extending a repeated run of tokens (default: 0, off)"},
    {"--dry-base", "X", REPLY, RANGE(REAL, dry.base, 1, 1000),
     .help = "Its growth with each further token of the run (default: 1.75)"},
    {"--dry-allowed-length", "N", REPLY, RANGE(INT, dry.allowed_length, 0, INT32_MAX),
     .help = "The longest run that may repeat freely (default: 2)"},
    {"--dry-penalty-last-n", "N", REPLY, RANGE(INT, dry.window, -1, INT32_MAX),
     .help = "How many tokens to search; -1 is all (default: 64)"},
    {"--dry-sequence-breaker", "TEXT", REPLY, FIELD(TEXTS, dry.breakers),
     .help = "Text that ends a run, or none; may be repeated (default: a line end, colon, quote and asterisk)"},
    {"--top-nsigma --top-n-sigma", "X", REPLY, RANGE(REAL, top_n_sigma, -1000, 1000),
     .help = "Keep the logits within X standard deviations of the highest (default: -1, off)"},
    {"--typical --typical-p", "X", REPLY, RANGE(REAL, typical_p, 0, 1),
     .help = "Keep the most typical tokens that add up to X (default: 1, off)"},
    {"--xtc-probability", "X", REPLY, RANGE(REAL, xtc_probability, 0, 1),
     .help = "XTC: the chance of dropping all likely tokens but the last (default: the model's, or 0, off)"},
    {"--xtc-threshold", "X", REPLY, RANGE(REAL, xtc_threshold, 0, 1),
     .help = "The probability that counts as likely (default: the model's, or 0.1)"},
    {"--dynatemp-range", "X", REPLY, RANGE(REAL, dynatemp_range, 0, 1000),
     .help = "Vary the temperature by up to X, rising with the entropy (default: 0, off)"},
    {"--dynatemp-exp", "X", REPLY, RANGE(REAL, dynatemp_exponent, 0, 1000),
     .help = "The power that the entropy is raised to (default: 1)"},
    {"--mirostat", "N", REPLY, RANGE(INT, mirostat, 0, 2),
     .help = "Use Mirostat 1 or 2 in place of top-k and the like (default: the model's, or 0, off)"},
    {"--mirostat-ent", "X", REPLY, RANGE(REAL, mirostat_tau, 0, 1000),
     .help = "Its target surprise, in bits (default: the model's, or 5)"},
    {"--mirostat-lr", "X", REPLY, RANGE(REAL, mirostat_eta, 0, 1000),
     .help = "Its learning rate (default: the model's, or 0.1)"},
    {"--adaptive-target", "X", REPLY, RANGE(REAL, adaptive_target, -1000, 1),
     .help = "Adaptive-p: favour tokens whose probability is near X (default: -1, off)"},
    {"--adaptive-decay", "X", REPLY, RANGE(REAL, adaptive_decay, 0, 0.99),
     .help = "How slowly it forgets the tokens drawn (default: 0.9)"},
};

static const puna_option test_options[] = {
    {"-p --n-prompt", "N", BENCH, RANGE(INTS, bench.prompt, 0, MAX_TOKENS),
     .help = "Time a prompt of N tokens; 0 for none (default: 512)"},
    {"-n --n-gen", "N", BENCH, RANGE(INTS, bench.generated, 0, MAX_TOKENS),
     .help = "Time generating N tokens; 0 for none (default: 128)"},
    {"-pg", "PP,TG", BENCH, RANGE(PAIR, bench.pairs, 0, MAX_TOKENS),
     .help = "Time a prompt and the generation after it as one test"},
    {"-d --n-depth", "N", BENCH, RANGE(INTS, bench.depth, 0, MAX_TOKENS),
     .help = "Tokens already in the context, which are not timed (default: 0)"},
    {"-r --repetitions", "N", BENCH, RANGE(INT, bench.repetitions, 1, 100000),
     .help = "Runs of each test (default: 5)"},
    {"--delay", "SECONDS", BENCH, RANGE(INT, bench.delay, 0, 86400), .help = "Rest before each test (default: 0)"},
    {"-o --output", "md|csv|json|jsonl|sql|none", BENCH, FIELD(CHOICE, bench.format),
     .help = "The format of the results (default: md)"},
    {"-oe --output-err", "md|csv|json|jsonl|sql|none", BENCH, FIELD(CHOICE, bench.stderr_format),
     .help = "A second copy, on standard error (default: none)"},
    {"--progress", NULL, BENCH, FIELD(SWITCH, bench.progress), .help = "Report each run as it starts"},
    {"-npp", "N", BATCHED, RANGE(INTS, bench.prompt, 0, MAX_TOKENS),
     .help = "Prompt tokens in each sequence (default: 128)"},
    {"-ntg", "N", BATCHED, RANGE(INTS, bench.generated, 0, MAX_TOKENS),
     .help = "Tokens generated in each sequence (default: 128)"},
    {"-npl", "N", BATCHED, RANGE(INTS, bench.sequences, 1, MAX_SEQUENCES), .help = "Sequences (default: 1)"},
    {"-pps", NULL, BATCHED, FIELD(SWITCH, bench.shared_prompt), .help = "All sequences share one prompt"},
    {"-tgs", NULL, BATCHED, FIELD(SWITCH, bench.generate_singly), .help = "Generate one sequence after another"},
    {"-c --ctx-size", "N", BATCHED, RANGE(INT, context, 0, INT32_MAX), .env = "CTX_SIZE",
     .help = "Skip tests whose N_KV is above N (default: 0, skip none)"},
    {"-kvu --kv-unified", NULL, BATCHED, FIELD(SWITCH, bench.unified_cache), .negative = "-no-kvu --no-kv-unified",
     .env = "KV_UNIFIED", .help = "Count a shared prompt once in N_KV (default: off)"},
    {"--output-format", "md|jsonl", BATCHED, FIELD(CHOICE, bench.format),
     .help = "The format of the results (default: md)"},
    {"--filter", "NAMES", CHECK, FIELD(TEXT, filter),
     .help = "Only the cases with one of these names, such as matmul/Q4_0,norm"},
    {"--warmup", NULL, BENCH | BATCHED, FIELD(SWITCH, bench.warm_up), .negative = "--no-warmup",
     .help = "Make an untimed run before each test (default: on)"},
};

static const puna_option engine_options[] = {
    {"-t --threads", "N", ENGINE | CHECK, RANGE(INT, threads, -1, PUNA_MAX_THREADS), .env = "THREADS", .swept = true,
     .help = "CPU threads (default: one for each core)"},
    {"-tb --threads-batch", "N", ENGINE, RANGE(INT, batch_threads, -1, PUNA_MAX_THREADS),
     .help = "CPU threads for steps of more than one token (default: as -t)"},
    {"-c --ctx-size", "N", REPLY | FIT, RANGE(INT, context, 0, INT32_MAX), .env = "CTX_SIZE",
     .help = "The most tokens in a conversation (default: 0, the trained length if it fits in memory)"},
    {"-np --parallel", "N", FIT, RANGE(INT, parallel, -1, MAX_SEQUENCES), .env = "N_PARALLEL",
     .help = "Sequences that run at once (default: 1)"},
    {"-np --parallel", "N", SERVE, RANGE(INT, parallel, -1, MAX_SEQUENCES), .env = "N_PARALLEL",
     .help = "Sequences that run at once and share the context; the rest wait (default: 4)"},
    {"--cache-prompt", NULL, SERVE, FIELD(SWITCH, serve.cache_prompt), .negative = "--no-cache-prompt",
     .env = "CACHE_PROMPT", .help = "Reuse what other requests have computed of a prompt (default: on)"},
    {"--context-shift", NULL, SERVE, FIELD(SWITCH, serve.context_shift), .negative = "--no-context-shift",
     .env = "CONTEXT_SHIFT", .help = "When a reply fills the context, drop the older half and go on (default: off)"},
    {"--keep", "N", SERVE, RANGE(INT, serve.keep, -1, INT32_MAX),
     .help = "Tokens at the start that a shift keeps; -1 is the prompt (default: 0)"},
    {"-ub --ubatch-size", "N", ENGINE, RANGE(INT, ubatch, 1, MAX_TOKENS), .env = "UBATCH", .swept = true,
     .help = "The most tokens in one step (default: what suits the device)"},
    {"-b --batch-size", "N", ENGINE, RANGE(INT, batch, 1, MAX_TOKENS), .env = "BATCH", .swept = true,
     .help = "The same; given both, the smaller counts"},
    {"-ctk --cache-type-k", "f16|q8_0", ENGINE, FIELD(CHOICE, cache_type_k), .env = "CACHE_TYPE_K", .swept = true,
     .help = "The type of cached keys (default: f16)"},
    {"-ctv --cache-type-v", "f16|q8_0", ENGINE, FIELD(CHOICE, cache_type_v), .env = "CACHE_TYPE_V", .swept = true,
     .help = "The type of cached values (default: f16)"},
};

static const puna_option placement_options[] = {
    {"-dev --device", "NAME", ENGINE, FIELD(TEXT, device), .env = "DEVICE", .swept = true,
     .help = "A device that 'puna devices' lists, or none for the CPU (default: auto, the best)"},
    {"-dev --device", "NAME", CHECK, FIELD(TEXT, device), .help = "Check only this device (default: all)"},
    {"-ngl --gpu-layers --n-gpu-layers", "N", ENGINE, RANGE(LAYERS, gpu_layers, -2, INT32_MAX), .env = "N_GPU_LAYERS",
     .swept = true, .help = "Layers on the GPU: a number, all, or auto (default: auto, as many as fit)"},
    {"-cmoe --cpu-moe", NULL, ENGINE, RANGE(CONSTANT, cpu_expert_layers, 0, INT32_MAX), .env = "CPU_MOE",
     .help = "Keep all experts in host memory"},
    {"-ncmoe --n-cpu-moe", "N", ENGINE, RANGE(INT, cpu_expert_layers, 0, INT32_MAX), .env = "N_CPU_MOE", .swept = true,
     .help = "Keep the experts of the first N layers in host memory"},
    {"-ot --override-tensor", "REGEX=DEVICE", ENGINE, FIELD(JOINED, tensor_overrides), .env = "OVERRIDE_TENSOR",
     .swept = true, .help = "Put the weights whose names match on a device; may be repeated"},
    {"-fitt --fit-target", "MIB", ENGINE, RANGE(INT, fit_target, 0, INT32_MAX), .env = "FIT_TARGET", .swept = true,
     .help = "GPU memory to leave free (default: 1024)"},
    {"--list-devices", NULL, ENGINE, FIELD(SWITCH, list_devices), .help = "List the GPUs and exit"},
};

static const puna_option general_options[] = {
    {"-v --verbose --log-verbose", NULL, ALL, FIELD(SWITCH, verbose), .help = "Report every detail"},
    {"-lv --verbosity --log-verbosity", "N", MODEL, RANGE(INT, verbosity, 0, INT32_MAX), .env = "LOG_VERBOSITY",
     .help = "Report 1: errors, 2: warnings, 3: progress, 5: details (default: 3)"},
    {"--log-disable", NULL, MODEL, FIELD(SWITCH, log_disable), .help = "Report only errors"},
    {"--log-file", "FILE", MODEL, FIELD(TEXT, log_file), .env = "LOG_FILE", .help = "Append the reports to a file too"},
    {"--version", NULL, ALL, FIELD(SWITCH, version), .help = "Print the version and exit"},
    {"-h --help --usage", NULL, ALL, FIELD(SWITCH, help), .help = "Print the help and exit"},
};

static const char tuned[] = "Puna tunes this by itself";
static const char loading[] = "Puna chooses how to load weights";
static const char scheduling[] = "use taskset, nice or numactl to place threads";
static const char speculation[] = "speculative decoding is not implemented, and would change only the speed";
static const char implied[] = "it asks for what Puna does anyway";
static const char logging[] = "the output has one style";

static const puna_option ignored_options[] = {
    {"-fa --flash-attn", "on|off|auto|1|0|-1|true|false|enabled|disabled", ENGINE, .bare = true,
     IGNORED("attention is always fused"), .env = "FLASH_ATTN"},
    {"--warmup --no-warmup", NULL, REPLY | FIT, IGNORED(tuned)},
    {"--repack -nr --no-repack --op-offload -kvo --kv-offload -bs --backend-sampling -cb "
     "--cont-batching -nocb --no-cont-batching --swa-full --perf --no-perf --check-tensors --mmproj-offload "
     "--no-mmproj-offload",
     NULL, ENGINE, IGNORED(tuned)},
    {"-nkvo --no-kv-offload --no-host --no-op-offload", NULL, ENGINE & ~BENCH, IGNORED(tuned)},
    {"-nkvo --no-kv-offload --no-host -nopo --no-op-offload", "0|1", BENCH, IGNORED(tuned)},
    {"-dt --defrag-thold -fitc --fit-ctx -cram --cache-ram --cache-reuse -ctxcp --ctx-checkpoints --swa-checkpoints "
     "-cms --checkpoint-min-step",
     "N", ENGINE, IGNORED(tuned)},
    {"-fit --fit", "on|off", ENGINE, .bare = true, IGNORED("fitting changes only what no flag has set"), .env = "FIT"},
    {"-np --parallel", "N", RUN | BATCHED, IGNORED("the number of sequences follows from the work")},
    {"--mmap --no-mmap --mlock -dio --direct-io -ndio --no-direct-io", NULL, ENGINE & ~BENCH, IGNORED(loading),
     .env = "MLOCK NO_MMAP DIO"},
    {"-mmp --mmap -dio --direct-io", "0|1", BENCH, IGNORED(loading)},
    {"-lm --load-mode", "auto|none|mmap|mlock|mmap+mlock|dio", ENGINE, IGNORED(loading), .env = "LOAD_MODE"},
    {"--numa -C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll -Cb --cpu-mask-batch -Crb --cpu-range-batch "
     "--cpu-strict-batch --prio-batch --poll-batch",
     "VALUE", ENGINE, IGNORED(scheduling), .env = "NUMA"},
    {"--spec-default -cmoed --cpu-moe-draft --spec-draft-cpu-moe --spec-draft-backend-sampling "
     "--no-spec-draft-backend-sampling",
     NULL, REPLY, IGNORED(speculation)},
    {"--spec-* --draft* -md --model-draft -hfd -hfrd --hf-repo-draft -ngld --gpu-layers-draft --n-gpu-layers-draft "
     "-devd --device-draft -ctkd --cache-type-k-draft -ctvd --cache-type-v-draft -td --threads-draft -tbd "
     "--threads-batch-draft -otd --override-tensor-draft -ncmoed --n-cpu-moe-draft",
     "VALUE", REPLY, IGNORED(speculation), .env = "SPEC_TYPE SPEC_DRAFT_MODEL SPEC_DRAFT_HF_REPO"},
    {"--jinja --no-context-shift --no-mmproj --no-mmproj-auto", NULL, RUN, IGNORED(implied)},
    {"--jinja --no-mmproj --no-mmproj-auto -kvu --kv-unified", NULL, SERVE, IGNORED(implied)},
    {"-no-kvu --no-kv-unified --cache-idle-slots --no-cache-idle-slots --clear-idle --no-clear-idle", NULL, SERVE,
     IGNORED("all requests share one cache")},
    {"-sps --slot-prompt-similarity --threads-http", "N", SERVE, IGNORED(tuned)},
    {"--props", NULL, SERVE, IGNORED("no property can be changed while serving"), .env = "ENDPOINT_PROPS"},
    {"--tags --ui-config --ui-config-file --webui-config --webui-config-file --models-memory-margin --connect-code",
     "VALUE", SERVE, IGNORED("it tunes a feature that Puna lacks")},
    {"--keep", "VALUE", RUN, IGNORED("it tunes a feature that is off")},
    {"--verbose-prompt", NULL, REPLY, IGNORED(logging)},
    {"--log-prefix --no-log-prefix --log-timestamps --no-log-timestamps --log-jsonl", NULL, MODEL, IGNORED(logging)},
    {"--log-colors -co --color", "on|off|auto", MODEL, .bare = true, IGNORED(logging)},
};

static const puna_option refused_options[] = {
    {"-mu --model-url -dr --docker-repo", "NAME", MODEL, REFUSED("downloading from anywhere but a Hugging Face hub"),
     .env = "MODEL_URL DOCKER_REPO"},
    {"-sm --split-mode", "MODE", ENGINE, REFUSED("splitting over several GPUs"), .env = "SPLIT_MODE",
     .harmless = "none|layer"},
    {"-ts --tensor-split", "SHARES", ENGINE, REFUSED("splitting over several GPUs"), .env = "TENSOR_SPLIT",
     .harmless = "0|1"},
    {"-mg --main-gpu", "N", ENGINE, REFUSED("choosing a GPU by number instead of with --device"), .env = "MAIN_GPU",
     .harmless = "0"},
    {"-rpc --rpc", "SERVERS", ENGINE, REFUSED("running on remote devices"), .env = "RPC"},
    {"--lora --lora-scaled", "FILE", ENGINE, REFUSED("applying LoRA adapters")},
    {"--control-vector*", "FILE", ENGINE, REFUSED("applying control vectors")},
    {"-embd --embeddings", "0|1", BENCH, REFUSED("computing embeddings"), .harmless = "0"},
    {"-mm --mmproj -mmu --mmproj-url --image --audio --video --image-min-tokens --image-max-tokens", "VALUE", REPLY,
     REFUSED("reading images and audio"), .env = "MMPROJ MMPROJ_URL"},
    {"--context-shift", NULL, RUN, REFUSED("shifting the context"), .env = "CONTEXT_SHIFT"},
    {"--no-jinja", NULL, REPLY, REFUSED("formatting a chat without Jinja")},
    {"-r --reverse-prompt --in-prefix --in-suffix --prompt-cache -bf --binary-file", "VALUE", RUN,
     REFUSED("this mode of llama-completion")},
    {"-if --interactive-first --in-prefix-bos --prompt-cache-all --prompt-cache-ro", NULL, RUN,
     REFUSED("this mode of llama-completion")},
    {"--embedding --embeddings --rerank --reranking", NULL, SERVE, REFUSED("computing embeddings or ranks"),
     .env = "EMBEDDINGS RERANKING"},
    {"--pooling --embd-normalize", "VALUE", SERVE, REFUSED("computing embeddings or ranks"), .env = "POOLING"},
    {"--models-dir --models-preset --models-max", "VALUE", SERVE, REFUSED("router mode"),
     .env = "MODELS_DIR MODELS_PRESET MODELS_MAX"},
    {"--models-autoload --no-models-autoload", NULL, SERVE, REFUSED("router mode")},
    {"--sleep-idle-seconds", "N", SERVE, REFUSED("unloading an idle model"), .harmless = "-1"},
    {"--slot-save-path", "PATH", SERVE, REFUSED("saving slots")},
    {"--media-path", "PATH", SERVE, REFUSED("reading images and audio")},
    {"--path", "PATH", SERVE, REFUSED("serving files from a folder"), .env = "STATIC_PATH"},
    {"--lora-init-without-apply", NULL, SERVE, REFUSED("applying LoRA adapters")},
    {"--spm-infill", NULL, SERVE, REFUSED("infilling with the suffix first")},
    {"-r --reverse-prompt", "TEXT", SERVE, REFUSED("a stop string for all requests")},
    {"--tools --mcp-servers-*", "VALUE", SERVE, REFUSED("running tools on the server"), .env = "TOOLS"},
    {"-ag --agent --ui-mcp-proxy --webui-mcp-proxy", NULL, SERVE, REFUSED("running tools on the server"),
     .env = "AGENT"},
    {"--connect", NULL, SERVE, REFUSED("opening a tunnel"), .env = "CONNECT"},
    {"--server-base", "URL", RUN, REFUSED("chatting through a server")},
};

#define GROUP(title, rows) \
    { (title), (rows), PUNA_COUNT(rows) }

static const struct {
    const char *title;
    const puna_option *rows;
    size_t count;
} groups[] = {
    GROUP("Model", model_options),
    GROUP("Server", server_options),
    GROUP("Prompt and output", prompt_options),
    GROUP("Chat", chat_options),
    GROUP("Sampling", sampling_options),
    GROUP("Structured output", structure_options),
    GROUP("Rarer sampling", rarer_sampling_options),
    GROUP("Tests", test_options),
    GROUP("Engine", engine_options),
    GROUP("Devices", placement_options),
    GROUP("Longer contexts", rope_options),
    GROUP("General", general_options),
    GROUP("Ignored", ignored_options),
    GROUP("Refused", refused_options),
};

const puna_option *puna_next_option(puna_option_cursor *cursor) {
    for (; cursor->group < PUNA_COUNT(groups); cursor->group++, cursor->row = 0) {
        cursor->title = groups[cursor->group].title;
        while (cursor->row < groups[cursor->group].count) {
            const puna_option *option = &groups[cursor->group].rows[cursor->row++];
            if (option->commands & cursor->commands) return option;
        }
    }
    return NULL;
}

const puna_option *puna_next_working_option(puna_option_cursor *cursor) {
    const puna_option *option = puna_next_option(cursor);
    while (option && (option->kind == PUNA_OPT_IGNORED || option->kind == PUNA_OPT_REFUSED))
        option = puna_next_option(cursor);
    return option;
}
