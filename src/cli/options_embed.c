/* The flags for embeddings and ranks. */
#include "cli/option_rows.h"
#include "engine/embedding.h"

static const puna_option prompt_options[] = {
    {"-p --prompt", "TEXT", EMBED, FIELD(TEXT, prompt), .help = "The inputs, one on each line"},
    {"-f --file", "FILE", EMBED, FIELD(TEXT, prompt_file), .help = "A file of them (default: standard input)"},
    {"-e --escape", NULL, EMBED, FIELD(SWITCH, expand_escapes), .negative = "--no-escape",
     .help = "Expand \\n, \\t, \\xNN and the like in -p (default: off)"},
    {"--embd-separator", "TEXT", EMBED, FIELD(TEXT, embed.separator), .help = "What parts the inputs (default: \\n)"},
    {"--cls-separator", "TEXT", EMBED, FIELD(TEXT, embed.pair_separator),
     .help = "What parts a query from its document, for a reranker (default: \\t)"},
    {"--embd-output-format", "array|json|json+|raw", EMBED, FIELD(CHOICE, embed.format),
     .help = "Lists of numbers, OpenAI's form, that with all cosines, or bare lines (default: labelled lines)"},
};

static const puna_option embedding_options[] = {
    {"--embedding --embeddings", NULL, SERVE | FIT, RANGE(CONSTANT, embeddings, 0, 1), .env = "EMBEDDINGS",
     .help = "Embed with a model that would generate; one made for embeddings needs no flag"},
    {"-embd --embeddings", "0|1", BENCH, RANGE(INT, embeddings, 0, 1), .swept = true,
     .help = "Compute embeddings in place of logits (default: only with a model made for them)"},
    {"--rerank --reranking", NULL, SERVE | EMBED, FIELD(SWITCH, embed.ranks), .env = "RERANKING",
     .help = "The same as --pooling rank"},
    {"--pooling", "none|mean|cls|last|rank", SERVE | EMBED, FIELD(CHOICE, embed.pooling), .env = "POOLING",
     .help = "How the tokens of an input make its result (default: the model's own way)"},
    {"--embd-normalize", "N", SERVE | EMBED, RANGE(INT, embed.norm, -1, PUNA_LARGEST_NORM),
     .help = "Divide each vector by its N-norm; -1 does not, and 0 scales it to fit 16 bits (default: 2)"},
};

static const puna_option ignored_options[] = {
    {"--embedding --embeddings -kvu --kv-unified", NULL, EMBED, IGNORED(IMPLIED)},
};

static const puna_option refused_options[] = {
    {"--attention", "causal|non-causal", EMBED, REFUSED("changing what a model's tokens attend to")},
};

static void set_defaults(puna_args *args) {
    args->embed.norm.value = PUNA_USUAL_NORM;
    args->embed.separator = "\n";
    args->embed.pair_separator = "\t";
}

const puna_option_table puna_embed_options = {
    set_defaults,
    {
        ROWS(PROMPT, prompt_options),
        ROWS(EMBEDDINGS, embedding_options),
        ROWS(IGNORED, ignored_options),
        ROWS(REFUSED, refused_options),
    },
};
