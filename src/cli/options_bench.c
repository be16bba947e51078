/* The flags of `bench` and `batched-bench` alone. */
#include "cli/option_rows.h"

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
    {"--warmup", NULL, BENCH | BATCHED, FIELD(SWITCH, bench.warm_up), .negative = "--no-warmup",
     .help = "Make an untimed run before each test (default: on)"},
};

static const puna_option ignored_options[] = {
    {"-nkvo --no-kv-offload --no-host -nopo --no-op-offload", "0|1", BENCH, IGNORED(TUNED)},
    {"-mmp --mmap -dio --direct-io", "0|1", BENCH, IGNORED(LOADING)},
};

static void set_defaults(puna_args *args) {
    args->bench.repetitions.value = 5;
    args->bench.format = "md";
    args->bench.stderr_format = "none";
    args->bench.warm_up = true;
}

const puna_option_table puna_bench_options = {
    set_defaults,
    {
        ROWS(TESTS, test_options),
        ROWS(IGNORED, ignored_options),
    },
};
