/* The flags of the model tools. */
#include "base/thread.h"
#include "cli/option_rows.h"

enum {
    CONVERT = PUNA_CMD_CONVERT,
    QUANTIZE = PUNA_CMD_QUANTIZE,
    SPLIT = PUNA_CMD_SPLIT,
    INSPECT = PUNA_CMD_INSPECT,
    PULL = PUNA_CMD_PULL,
    RETYPE = CONVERT | QUANTIZE,
    FETCH = RETYPE | INSPECT | PULL,
    SCORE = PERPLEXITY | IMATRIX
};

static const puna_option model_options[] = {
    {"-hf -hfr --hf-repo", "USER/REPO[:QUANT]", FETCH, FIELD(REFERENCE, model),
     .help = "Take the model from the Hugging Face hub, in place of the first argument"},
    {"-hff --hf-file", "NAME", FETCH, FIELD(TEXT, hf_file), .help = "The exact file to take from the repository"},
    {"-hft --hf-token", "TOKEN", FETCH, FIELD(TEXT, hf_token),
     .help = "The token for a gated repository (default: HF_TOKEN)"},
    {"--offline", NULL, FETCH, FIELD(SWITCH, offline), .help = "Use only what is downloaded already"},
};

static const puna_option tool_options[] = {
    {"--outtype", "TYPE", CONVERT, FIELD(TEXT, tool.type),
     .help = "f32, f16, bf16, or any mix that 'puna quantize' lists (default: auto, the type that is stored)"},
    {"-o --outfile", "FILE", CONVERT | INSPECT, FIELD(TEXT, tool.output),
     .help = "The file to write, in place of the second argument"},
    {"--model-name", "NAME", CONVERT, FIELD(TEXT, tool.name),
     .help = "For general.name (default: the folder's or the repository's)"},
    {"--mmproj", NULL, CONVERT, FIELD(SWITCH, tool.only_projector),
     .help = "Write only the projector, under the name given"},
    {"--no-mmproj", NULL, CONVERT, FIELD(SWITCH, tool.no_projector),
     .help = "Write no mmproj-NAME beside a model that sees or hears"},
    {"--size", "SIZE", RETYPE, FIELD(TEXT, tool.size),
     .help = "In place of a type: choose one for each tensor so that the file fits, as in 4.5G"},
    {"--imatrix", "FILE", RETYPE, FIELD(TEXT, tool.importance),
     .help = "An importance matrix, from 'puna imatrix' or llama-imatrix"},
    {"--include-weights", "NAME", RETYPE, FIELD(TEXTS, tool.included),
     .help = "Use it only for tensors whose names contain this; may be repeated"},
    {"--exclude-weights", "NAME", RETYPE, FIELD(TEXTS, tool.excluded),
     .help = "Use it only for the others; may be repeated"},
    {"--tensor-type", "REGEX=TYPE", RETYPE, FIELD(TEXTS, tool.rules),
     .help = "The type of the tensors whose names match; may be repeated, and the first match counts"},
    {"--tensor-type-file", "FILE", RETYPE, FIELD(TEXT, tool.rule_file),
     .help = "More such rules, with white space between them"},
    {"--output-tensor-type", "TYPE", RETYPE, FIELD(TEXT, tool.output_type), .help = "The type of output.weight"},
    {"--token-embedding-type", "TYPE", RETYPE, FIELD(TEXT, tool.embedding_type),
     .help = "The type of token_embd.weight"},
    {"--leave-output-tensor", NULL, RETYPE, FIELD(SWITCH, tool.leave_output), .help = "Copy output.weight as it is"},
    {"--pure", NULL, RETYPE, FIELD(SWITCH, tool.pure), .help = "Give all matrices the mix's main type"},
    {"--allow-requantize", NULL, RETYPE, FIELD(SWITCH, tool.allow_requantize),
     .help = "Quantise tensors that are quantised already, which loses more"},
    {"--prune-layers", "N", RETYPE, RANGE(INTS, tool.pruned, 0, 65535), .help = "Leave these layers out"},
    {"--keep-split", NULL, QUANTIZE, FIELD(SWITCH, tool.keep_split), .help = "Write as many shards as were read"},
    {"--override-kv", "KEY=TYPE:VALUE", RETYPE | INSPECT, FIELD(TEXTS, key_overrides),
     .help = "Set a key to an int, float, bool or str; may be a list, or repeated"},

    {"--split", NULL, SPLIT, FIELD(SWITCH, tool.split),
     .help = "Write OUT-00001-of-0000N.gguf and so on (the default)"},
    {"--merge", NULL, SPLIT, FIELD(SWITCH, tool.merge), .help = "Join all the shards of a model in one file"},
    {"--split-max-tensors", "N", SPLIT | CONVERT, RANGE(INT, tool.max_tensors, 1, INT32_MAX),
     .help = "The most tensors in a shard (default: 128 for split)"},
    {"--split-max-size", "SIZE", SPLIT | CONVERT, FIELD(TEXT, tool.max_size),
     .help = "The most bytes of tensors in a shard, as in 500M or 48G"},
    {"--no-tensor-first-split", NULL, SPLIT | CONVERT, FIELD(SWITCH, tool.empty_first),
     .help = "Put only the keys in the first shard"},
    {"--delete-splits", NULL, SPLIT, FIELD(SWITCH, tool.delete_shards),
     .help = "Remove the shards once the merged file is whole"},
    {"--dry-run", NULL, RETYPE | SPLIT, FIELD(SWITCH, tool.dry_run), .help = "Report what would be written"},

    {"--json", NULL, INSPECT, FIELD(SWITCH, tool.json), .help = "Print JSON, with every item of every list"},
    {"--key", "KEY", INSPECT, FIELD(TEXT, tool.key), .help = "Print only this key's whole value"},
    {"--remove-key", "KEY", INSPECT, FIELD(TEXTS, tool.removed), .help = "Leave a key out; may be repeated"},
    {"--chat-template-file", "FILE", RETYPE | INSPECT, FIELD(TEXT, tool.template_file),
     .help = "Set the chat template from a file"},

    {"-f --file", "FILE", SCORE, FIELD(TEXT, prompt_file), .help = "The text, or - for standard input"},
    {"-p --prompt", "TEXT", SCORE, FIELD(TEXT, prompt), .help = "The text itself"},
    {"-c --ctx-size", "N", SCORE, RANGE(INT, context, 4, MAX_TOKENS), .env = "CTX_SIZE",
     .help = "Tokens in a chunk, of which the second half are scored (default: 512)"},
    {"--chunks", "N", SCORE, RANGE(INT, tool.chunks, -1, INT32_MAX), .help = "The most chunks (default: -1, all)"},
    {"--parse-special", NULL, SCORE, FIELD(SWITCH, tool.parse_special),
     .help = "Read control tokens in the text as such"},
    {"--base", "PATH", PERPLEXITY, FIELD(TEXT, tool.base_model),
     .help = "Measure the KL divergence from this model, which is run alongside"},
    {"--kl-divergence-base --save-all-logits", "FILE", PERPLEXITY, FIELD(TEXT, tool.logits_file),
     .help = "Write the logits to this file, or with --kl-divergence read a base model's from it"},
    {"--kl-divergence", NULL, PERPLEXITY, FIELD(SWITCH, tool.divergence),
     .help = "Measure the KL divergence from that file, which holds the text too"},
    {"-o --output --output-file", "FILE", IMATRIX, FIELD(TEXT, tool.output),
     .help = "The file to write (default: imatrix.gguf)"},
    {"--in-file", "FILE", IMATRIX, FIELD(TEXTS, tool.earlier_files),
     .help = "Add to the sums of this file; may be a list or repeated, and needs no text"},
    {"--chunk --from-chunk", "N", IMATRIX, RANGE(INT, tool.first_chunk, 0, INT32_MAX),
     .help = "Skip so many chunks of the text (default: 0)"},
    {"-ofreq --output-frequency", "N", IMATRIX, RANGE(INT, tool.save_every, 1, INT32_MAX),
     .help = "Write the file after every N chunks too (default: 10)"},
    {"--save-frequency", "N", IMATRIX, RANGE(INT, tool.snapshot_every, 0, INT32_MAX),
     .help = "Keep a copy, FILE.at_CHUNKS, after every N chunks (default: 0, never)"},
    {"--ppl", NULL, IMATRIX, FIELD(SWITCH, tool.shows_perplexity), .negative = "--no-ppl",
     .help = "Report the perplexity too (default: on)"},

    {"-t --threads", "N", RETYPE, RANGE(INT, threads, -1, PUNA_MAX_THREADS),
     .help = "CPU threads (default: one for each core)"},
};

static const puna_option ignored_options[] = {
    {"--process-output", NULL, IMATRIX, IGNORED(IMPLIED)},
    {"--no-lazy --use-temp-file", NULL, CONVERT, IGNORED("tensors always stream")},
    {"-s --seed -np --parallel", "N", SCORE, IGNORED("it cannot change the result")},
    {"--warmup --no-warmup", NULL, SCORE, IGNORED(TUNED)},
};

static const puna_option refused_options[] = {
    {"--hellaswag --winogrande --multiple-choice", NULL, PERPLEXITY, REFUSED("scoring multiple-choice tasks")},
    {"--hellaswag-tasks --winogrande-tasks --multiple-choice-tasks", "N", PERPLEXITY,
     REFUSED("scoring multiple-choice tasks")},
    {"--ppl-stride", "N", PERPLEXITY, REFUSED("scoring with a sliding window"), .harmless = "0"},
    {"--ppl-output-type", "0|1", PERPLEXITY, REFUSED("the other form of progress"), .harmless = "0"},
    {"--output-format", "gguf|dat", IMATRIX, REFUSED("writing the older form of importance matrix"),
     .harmless = "gguf"},
    {"--show-statistics", NULL, IMATRIX, REFUSED("summarising an importance matrix")},
    {"--bigendian --vocab-only", NULL, CONVERT, REFUSED("writing anything but a whole little-endian model")},
};

static void set_defaults(puna_args *args) {
    args->tool.chunks.value = -1;
    args->tool.save_every.value = 10;
    args->tool.shows_perplexity = true;
}

const puna_option_table puna_tool_options = {
    set_defaults,
    {
        ROWS(MODEL, model_options),
        ROWS(TOOL, tool_options),
        ROWS(IGNORED, ignored_options),
        ROWS(REFUSED, refused_options),
    },
};
