/* The flags that many commands share, and those of commands with few. */
#include "base/thread.h"
#include "cli/option_rows.h"

static const puna_option model_options[] = {
    {"-m --model", "PATH", MODEL, FIELD(DIRECT, model), .env = "MODEL", .swept = true,
     .help = "A GGUF file or a Hugging Face folder"},
    {"-hf -hfr --hf-repo", "USER/REPO[:QUANT]", MODEL, FIELD(REFERENCE, model), .env = "HF_REPO", .swept = true,
     .help = "A model on the Hugging Face hub, downloaded once"},
    {"-mu --model-url", "URL", MODEL | PUNA_CMD_PULL, FIELD(TEXT, model_url), .env = "MODEL_URL",
     .help = "A GGUF file on any web server, downloaded once"},
    {"-hff --hf-file", "NAME", MODEL, FIELD(TEXT, hf_file), .env = "HF_FILE",
     .help = "The exact file to take from that repository"},
    {"-hft --hf-token", "TOKEN", MODEL, FIELD(TEXT, hf_token),
     .help = "The token for a gated repository (default: HF_TOKEN)"},
    {"--offline", NULL, MODEL, FIELD(SWITCH, offline), .env = "OFFLINE", .help = "Use only what is downloaded already"},
    {"--quant", "TYPE", ENGINE, FIELD(TEXT, quant), .swept = true,
     .help = "Convert weights to f32, f16, q8_0, q4_0... while loading (default: q8_0 for safetensors)"},
    {"--override-kv", "KEY=TYPE:VALUE", MODEL, FIELD(TEXTS, key_overrides),
     .help = "Replace one of the model's keys with an int, float, bool or str; may be a list, or repeated"},
    {"--lora", "PATH", ENGINE & ~IMATRIX, FIELD(ADAPTERS, adapters),
     .help = "A LoRA adapter: a GGUF file or a PEFT folder; may be a list, or repeated"},
    {"--lora-scaled", "PATH:SCALE", ENGINE & ~IMATRIX, RANGE(ADAPTERS, adapters, 0, 1),
     .help = "The same, with a scale other than 1"},
    {"--lora-init-without-apply", NULL, SERVE, FIELD(SWITCH, adapters_start_off),
     .help = "Start with every adapter at a scale of 0"},
    {"-cl --cache-list", NULL, MODEL, FIELD(SWITCH, list_cache), .help = "List the downloaded models and exit"},
};

static const puna_option prompt_options[] = {
    {"--now", "TIME", TEMPLATE, FIELD(TEXT, template.now),
     .help = "The time for strftime_now, such as 2026-01-05T09:07:03"},
    {"--parse", "FILE", TEMPLATE, FIELD(TEXT, template.reply),
     .help = "Print the assistant's message for this reply to the prompt, as JSON"},
    {"--explain", NULL, TEMPLATE, FIELD(SWITCH, template.explain),
     .help = "Show how the template marks reasoning and tool calls"},
    {"--stdin", NULL, TOKENIZE, FIELD(SWITCH, tokenize.from_stdin), .help = "Read the prompt from standard input"},
    {"-e --escape", NULL, TOKENIZE, FIELD(SWITCH, tokenize.expand_escapes), .negative = "--no-escape",
     .help = "Expand \\n, \\t, \\xNN and the like (default: on)"},
    {"--no-bos", NULL, TOKENIZE, FIELD(SWITCH, tokenize.no_bos), .help = "Add no start or end token"},
    {"--no-parse-special", NULL, TOKENIZE, FIELD(SWITCH, tokenize.no_parse_special),
     .help = "Treat control tokens in the prompt as text"},
    {"--ids", NULL, TOKENIZE, FIELD(SWITCH, tokenize.ids_only), .help = "Print only the ids, as [1, 2, 3]"},
    {"--show-count", NULL, TOKENIZE, FIELD(SWITCH, tokenize.show_count), .help = "Print the number of tokens too"},
};

static const puna_option test_options[] = {
    {"--filter", "NAMES", CHECK, FIELD(TEXT, filter),
     .help = "Only the cases with one of these names, such as matmul/Q4_0,norm"},
};

#define CACHE_TYPES "f16|f32|bf16|q8_0|q5_1|q5_0|q4_1|q4_0|iq4_nl"

static const puna_option engine_options[] = {
    {"-t --threads", "N", ENGINE | CHECK, RANGE(INT, threads, -1, PUNA_MAX_THREADS), .env = "THREADS", .swept = true,
     .help = "CPU threads (default: one for each core)"},
    {"-tb --threads-batch", "N", ENGINE, RANGE(INT, batch_threads, -1, PUNA_MAX_THREADS),
     .help = "CPU threads for steps of more than one token (default: as -t)"},
    {"-c --ctx-size", "N", REPLY | EMBED | FIT, RANGE(INT, context, 0, INT32_MAX), .env = "CTX_SIZE",
     .help = "The most tokens in a conversation (default: 0, the trained length if it fits in memory)"},
    {"-np --parallel", "N", FIT, RANGE(INT, parallel, -1, MAX_SEQUENCES), .env = "N_PARALLEL",
     .help = "Sequences that run at once (default: 1)"},
    {"-ub --ubatch-size", "N", ENGINE, RANGE(INT, ubatch, 1, MAX_TOKENS), .env = "UBATCH", .swept = true,
     .help = "The most tokens in one step (default: what suits the device)"},
    {"-b --batch-size", "N", ENGINE, RANGE(INT, batch, 1, MAX_TOKENS), .env = "BATCH", .swept = true,
     .help = "The same; given both, the smaller counts"},
    {"-ctk --cache-type-k", CACHE_TYPES, ENGINE, FIELD(CHOICE, cache_type_k), .env = "CACHE_TYPE_K", .swept = true,
     .help = "The type of cached keys (default: f16)"},
    {"-ctv --cache-type-v", CACHE_TYPES, ENGINE, FIELD(CHOICE, cache_type_v), .env = "CACHE_TYPE_V", .swept = true,
     .help = "The type of cached values (default: f16)"},
    {"-cram --cache-ram", "MIB", ENGINE & ~BENCH, RANGE(INT, checkpoints.ram, -1, INT32_MAX), .env = "CACHE_RAM",
     .help = "Host RAM for cache that the devices have no room for; -1 is no limit (default: 8192)"},
    {"--cache-disk", "DIR", REPLY, FIELD(TEXT, tiers.folder), .env = "CACHE_DISK",
     .help = "Keep what was computed of conversations in this folder, to resume them even after a restart"},
    {"--cache-disk-size", "MIB", REPLY, RANGE(INT, tiers.folder_mib, -1, INT32_MAX), .env = "CACHE_DISK_SIZE",
     .help = "The most that it may hold; -1 is no limit (default: 32768)"},
    {"-ctxcp --ctx-checkpoints --swa-checkpoints", "N", ENGINE & ~BENCH, RANGE(INT, checkpoints.count, 0, INT32_MAX),
     .env = "CTX_CHECKPOINTS", .help = "The most checkpoints in one conversation; 0 takes none (default: 32)"},
    {"-cms --checkpoint-min-step", "N", ENGINE & ~BENCH, RANGE(INT, checkpoints.step, 0, INT32_MAX),
     .env = "CHECKPOINT_MIN_SPACING_NT",
     .help = "Tokens between checkpoints at the earlier messages of a prompt (default: 0; 2048 on a GPU)"},
};

static const puna_option placement_options[] = {
    {"-dev --device", "NAMES", ENGINE, FIELD(TEXT, device), .env = "DEVICE", .swept = true,
     .help =
         "A device that 'puna devices' lists, none for the CPU, or several to split over (default: auto, the best)"},
    {"-dev --device", "NAME", CHECK, FIELD(TEXT, device), .help = "Check only this device (default: all)"},
    {"-sm --split-mode", "none|layer|tensor|row", ENGINE, FIELD(CHOICE, split.mode), .env = "SPLIT_MODE", .swept = true,
     .help = "Split the model over all GPUs by layer, or within layers (default: layer, if one GPU is too small)"},
    {"-ts --tensor-split", "SHARES", ENGINE, FIELD(TEXT, split.proportions), .env = "TENSOR_SPLIT", .swept = true,
     .help = "Each device's share, such as 3,1 (default: by free memory; equal for tensor)"},
    {"-mg --main-gpu", "N", ENGINE, RANGE(INT, split.main, 0, INT32_MAX), .env = "MAIN_GPU", .swept = true,
     .help = "The GPU to use, or that which has the first share, counted from 0"},
    {"--rank-timeout", "SECONDS", ENGINE & ~IMATRIX, RANGE(INT, split.timeout, 1, 86400),
     .help = "Under mpirun, end the job when a rank is silent this long (default: 10)"},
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
    {"-fitc --fit-ctx", "N", ENGINE & ~BENCH, RANGE(INT, load.least_context, 0, INT32_MAX), .env = "FIT_CTX",
     .help = "Shorten an unset context no further than this to keep weights on the GPU (default: 4096)"},
    {"-fit --fit", "on|off|1|0|true|false|enabled|disabled", ENGINE, FIELD(CHOICE, load.fit), .bare = true,
     .env = "FIT", .help = "Lower what no flag has set until the model fits in memory (default: on)"},
    {"-lm --load-mode", "auto|none|mmap|mlock|mmap+mlock|dio", ENGINE & ~BENCH, FIELD(CHOICE, load.mode),
     .env = "LOAD_MODE", .help = "The next three flags in one, which overrides them (default: auto, the same as mmap)"},
    {"--mmap", NULL, ENGINE & ~BENCH, FIELD(SWITCH, load.maps), .negative = "--no-mmap", .env = "MMAP",
     .help = "Run weights from their files if they do not fit in RAM (default: on)"},
    {"--mlock", NULL, ENGINE & ~BENCH, FIELD(SWITCH, load.locks), .env = "MLOCK",
     .help = "Keep the weights and the cache from being swapped out"},
    {"-dio --direct-io", NULL, ENGINE & ~BENCH, FIELD(SWITCH, load.is_direct), .negative = "-ndio --no-direct-io",
     .env = "DIO", .help = "Drop the files from the system's cache once they are read (default: off)"},
    {"--list-devices", NULL, ENGINE, FIELD(SWITCH, list_devices), .help = "List the GPUs and exit"},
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

static const puna_option general_options[] = {
    {"-v --verbose --log-verbose", NULL, ALL, FIELD(SWITCH, verbose), .help = "Report every detail"},
    {"-lv --verbosity --log-verbosity", "N", MODEL, RANGE(INT, verbosity, 0, INT32_MAX), .env = "LOG_VERBOSITY",
     .help = "Report 1: errors, 2: warnings, 3: progress, 5: details (default: 3)"},
    {"--log-disable", NULL, MODEL, FIELD(SWITCH, log_disable), .help = "Report only errors"},
    {"--log-file", "FILE", MODEL, FIELD(TEXT, log_file), .env = "LOG_FILE", .help = "Append the reports to a file too"},
    {"--version", NULL, ALL, FIELD(SWITCH, version), .help = "Print the version and exit"},
    {"-h --help --usage", NULL, ALL, FIELD(SWITCH, help), .help = "Print the help and exit"},
};

static const char scheduling[] = "use taskset, nice or numactl to place threads";

static const puna_option ignored_options[] = {
    {"-fa --flash-attn", "on|off|auto|1|0|-1|true|false|enabled|disabled", ENGINE, .bare = true,
     IGNORED("attention is always fused"), .env = "FLASH_ATTN"},
    {"--warmup --no-warmup", NULL, REPLY | EMBED | FIT, IGNORED(TUNED)},
    {"--repack -nr --no-repack --op-offload -kvo --kv-offload -bs --backend-sampling -cb "
     "--cont-batching -nocb --no-cont-batching --swa-full --perf --no-perf --check-tensors",
     NULL, ENGINE, IGNORED(TUNED)},
    {"-nkvo --no-kv-offload --no-host --no-op-offload", NULL, ENGINE & ~BENCH, IGNORED(TUNED)},
    {"-dt --defrag-thold --cache-reuse", "N", ENGINE, IGNORED(TUNED)},
    {"-cram --cache-ram -ctxcp --ctx-checkpoints --swa-checkpoints -cms --checkpoint-min-step", "N", BENCH,
     IGNORED("no test reuses a prefix")},
    {"-np --parallel", "N", RUN | EMBED | BATCHED, IGNORED("the number of sequences follows from the work")},
    {"-lm --load-mode", "auto|none|mmap|mlock|mmap+mlock|dio", BENCH, IGNORED(LOADING)},
    {"-fitc --fit-ctx", "N", BENCH, IGNORED("each test sets the context")},
    {"--numa -C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll -Cb --cpu-mask-batch -Crb --cpu-range-batch "
     "--cpu-strict-batch --prio-batch --poll-batch",
     "VALUE", ENGINE, IGNORED(scheduling), .env = "NUMA"},
    {"--log-prefix --no-log-prefix --log-timestamps --no-log-timestamps --log-jsonl", NULL, MODEL, IGNORED(LOGGING)},
    {"--log-colors -co --color", "on|off|auto", MODEL, .bare = true, IGNORED(LOGGING)},
};

static const puna_option refused_options[] = {
    {"-dr --docker-repo", "NAME", MODEL, REFUSED("downloading from a Docker registry"), .env = "DOCKER_REPO"},
    {"-rpc --rpc", "SERVERS", ENGINE, REFUSED("using other machines without mpirun"), .env = "RPC"},
    {"--lora --lora-scaled", "FILE", IMATRIX, REFUSED("calibrating with LoRA adapters")},
    {"--control-vector*", "FILE", ENGINE, REFUSED("applying control vectors")},
};

static void set_defaults(puna_args *args) {
    args->tokenize.expand_escapes = args->load.maps = true;
    args->verbosity.value = PUNA_LOG_INFO;
}

const puna_option_table puna_common_options = {
    set_defaults,
    {
        ROWS(MODEL, model_options),
        ROWS(PROMPT, prompt_options),
        ROWS(TESTS, test_options),
        ROWS(ENGINE, engine_options),
        ROWS(DEVICES, placement_options),
        ROWS(ROPE, rope_options),
        ROWS(GENERAL, general_options),
        ROWS(IGNORED, ignored_options),
        ROWS(REFUSED, refused_options),
    },
};
