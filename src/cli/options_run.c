/* The flags of `run`, and those that shape a reply in `serve` too. */
#include "cli/option_rows.h"

static const puna_option cache_options[] = {
    {"--prompt-cache", "FILE", RUN, FIELD(TEXT, tiers.prompt_file),
     .help = "Start from what this file holds of the prompt, and save the prompt there"},
    {"--prompt-cache-all", NULL, RUN, FIELD(SWITCH, tiers.saves_replies), .help = "Save replies and later turns too"},
    {"--prompt-cache-ro", NULL, RUN, FIELD(SWITCH, tiers.is_read_only), .help = "Use the file, but never change it"},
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
    {"--display-prompt", NULL, RUN, FIELD(SWITCH, display_prompt), .negative = "--no-display-prompt",
     .help = "Print the prompt as the model gets it before the reply (default: off)"},
    {"-sp --special", NULL, REPLY, FIELD(SWITCH, show_control_tokens), .help = "Print the reply's control tokens too"},
    {"-o --output --output-file", "FILE", RUN, FIELD(TEXT, transcript), .help = "Write the conversation to a file too"},
    {"--show-timings", NULL, RUN, FIELD(SWITCH, show_timings), .negative = "--no-show-timings", .env = "SHOW_TIMINGS",
     .help = "Report the speed after each reply (default: on)"},
};

static const puna_option chat_options[] = {
    {"-cnv --conversation -i --interactive", NULL, RUN, FIELD(SWITCH, chat.wanted),
     .help = "Chat after answering the prompt; each piped line is a message"},
    {"-if --interactive-first", NULL, RUN, FIELD(SWITCH, chat.waits_first),
     .help = "Chat, and send the prompt only with the first message"},
    {"--in-prefix", "TEXT", RUN, FIELD(TEXT, chat.input_prefix),
     .help = "Use no chat template, and put this before each typed message"},
    {"--in-suffix", "TEXT", RUN, FIELD(TEXT, chat.input_suffix), .help = "The same, after the message's line"},
    {"--server-base", "URL", RUN, FIELD(TEXT, chat.server),
     .help = "Talk to a running server, with its model and settings; LLAMA_API_KEY holds the key"},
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
    {"-r --reverse-prompt", "TEXT", REPLY, FIELD(TEXTS, stops), .help = "End a reply at this text; may be repeated"},
    {"--context-shift", NULL, REPLY, FIELD(SWITCH, context_shift), .negative = "--no-context-shift",
     .env = "CONTEXT_SHIFT", .help = "When a reply fills the context, drop the older half and go on (default: off)"},
    {"--keep", "N", REPLY, RANGE(INT, keep, -1, INT32_MAX),
     .help = "Tokens at the start that a shift keeps; -1 is the prompt (default: 0)"},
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

static const puna_option draft_options[] = {
    {"--spec-type", "TYPES", REPLY | FIT, FIELD(JOINED, drafts.types), .env = "SPEC_TYPE",
     .help = "ngram-simple, draft-simple (-md), draft-mtp or none (default: the first two; only -md on a GPU)"},
    {"--spec-default", NULL, REPLY | FIT, FIELD(SWITCH, drafts.uses_default),
     .help = "The same as --spec-type ngram-simple"},
    {"-md --model-draft --spec-draft-model", "PATH", REPLY | FIT, FIELD(DIRECT, drafts.model),
     .env = "SPEC_DRAFT_MODEL", .help = "A much smaller model with the same vocabulary, to write drafts"},
    {"-hfd -hfrd --hf-repo-draft --spec-draft-hf", "USER/REPO[:QUANT]", REPLY | FIT, FIELD(REFERENCE, drafts.model),
     .env = "SPEC_DRAFT_HF_REPO", .help = "The same, from the Hugging Face hub"},
    {"--spec-draft-n-max --draft-max --draft-n --draft", "N", REPLY | FIT, RANGE(INT, drafts.most, 0, INT32_MAX),
     .env = "DRAFT_MAX SPEC_DRAFT_N_MAX", .help = "The most tokens in a draft; over 31 counts as 31 (default: 15)"},
    {"--spec-draft-n-min --draft-min --draft-n-min", "N", REPLY | FIT, RANGE(INT, drafts.least, 0, INT32_MAX),
     .env = "DRAFT_MIN SPEC_DRAFT_N_MIN",
     .help = "The fewest tokens in a draft; a draft model always guesses so many (default: 0)"},
    {"--spec-draft-p-min --draft-p-min", "X", REPLY | FIT, RANGE(REAL, drafts.least_probability, 0, 1),
     .env = "SPEC_DRAFT_P_MIN",
     .help = "A draft model stops at a guess that it thinks less likely than this (default: 0)"},
};

static const char draft_models[] = "Puna places and runs the draft model by itself";

static const puna_option ignored_options[] = {
    {"-cmoed --cpu-moe-draft --spec-draft-cpu-moe --spec-draft-backend-sampling --no-spec-draft-backend-sampling", NULL,
     REPLY | FIT, IGNORED(draft_models)},
    {"--spec-ngram-*", "N", REPLY | FIT, IGNORED(TUNED)},
    {"--spec-* --draft* -ngld --gpu-layers-draft --n-gpu-layers-draft "
     "-devd --device-draft -ctkd --cache-type-k-draft -ctvd --cache-type-v-draft -td --threads-draft -tbd "
     "--threads-batch-draft -otd --override-tensor-draft -ncmoed --n-cpu-moe-draft",
     "VALUE", REPLY | FIT, IGNORED(draft_models)},
    {"--jinja", NULL, RUN, IGNORED(IMPLIED)},
    {"--no-jinja", NULL, REPLY, IGNORED("all chat templates are Jinja, the built-in ones too")},
    {"--verbose-prompt", NULL, REPLY, IGNORED(LOGGING)},
};

static const puna_option refused_options[] = {
    {"-bf --binary-file", "FILE", RUN, REFUSED("a prompt that is not text")},
    {"--in-prefix-bos", NULL, RUN, REFUSED("a start token before each message")},
};

static void set_defaults(puna_args *args) {
    args->seed = PUNA_RANDOM_SEED;
    args->show_timings = args->chat.keep_history = true;
}

const puna_option_table puna_run_options = {
    set_defaults,
    {
        ROWS(PROMPT, prompt_options),
        ROWS(ENGINE, cache_options),
        ROWS(CHAT, chat_options),
        ROWS(SAMPLING, sampling_options),
        ROWS(STRUCTURE, structure_options),
        ROWS(RARER_SAMPLING, rarer_sampling_options),
        ROWS(DRAFTS, draft_options),
        ROWS(IGNORED, ignored_options),
        ROWS(REFUSED, refused_options),
    },
};
