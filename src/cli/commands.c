#include "cli/commands.h"

#include <string.h>

#include "cli/words.h"

static const puna_command commands[] = {
    {"run", PUNA_CMD_RUN, puna_run_main, NULL, "Answer a prompt or piped input, or chat in the terminal",
     "-m model.gguf -p \"Why is the sky blue?\""},
    {"serve", PUNA_CMD_SERVE, puna_serve_main, NULL, "Serve a model over HTTP, with a web page, as llama-server does",
     "-m model.gguf --port 8080"},
    {"embed", PUNA_CMD_EMBED, puna_embed_main, NULL, "Embed lines of text or score pairs, as llama-embedding does",
     "-hf sentence-transformers/all-MiniLM-L6-v2 -f sentences.txt --embd-output-format json"},
    {"bench", PUNA_CMD_BENCH, puna_bench_main, NULL, "Time prompts and generation, as llama-bench does",
     "-m model.gguf -p 512 -n 128 -t 4,8"},
    {"batched-bench", PUNA_CMD_BATCHED_BENCH, puna_batched_bench_main, NULL,
     "Time several sequences at once, as llama-batched-bench does", "-m model.gguf -npp 128 -ntg 128 -npl 1,4,16"},
    {"tokenize", PUNA_CMD_TOKENIZE, puna_tokenize_main, NULL, "Show the tokens of a text",
     "-m model.gguf -p \"Hello world\" --ids"},
    {"template", PUNA_CMD_TEMPLATE, puna_template_main, "FILE.jinja VARS.json",
     "Render a chat template, or parse a reply to its prompt", "chat.jinja chat.json --parse reply.txt"},
    {"fit", PUNA_CMD_FIT, puna_fit_main, NULL, "Show how a model would be placed in memory, without loading it",
     "-m model.gguf -c 32768"},
    {"pull", PUNA_CMD_PULL, puna_pull_main, "USER/REPO[:QUANT] ...",
     "Download models from the Hugging Face hub, and print their paths", "unsloth/Qwen3-4B-Instruct-2507-GGUF:Q4_K_M"},
    {"list", PUNA_CMD_CACHE, puna_list_main, NULL, "List the downloaded models and their sizes", NULL},
    {"rm", PUNA_CMD_CACHE, puna_rm_main, "USER/REPO[:QUANT] ...", "Remove downloaded models",
     "unsloth/Qwen3-4B-Instruct-2507-GGUF:Q4_K_M"},
    {"convert", PUNA_CMD_CONVERT, puna_convert_main, "PATH OUT.gguf",
     "Write a Hugging Face model as a GGUF file of any type", "-hf Qwen/Qwen3-0.6B qwen3.gguf --outtype q4_k_m"},
    {"quantize", PUNA_CMD_QUANTIZE, puna_quantize_main, "FILE [OUT.gguf] TYPE [THREADS]",
     "Write a model in a smaller type, as llama-quantize does",
     "--imatrix imatrix.gguf model-f16.gguf model-q4.gguf Q4_K_M"},
    {"imatrix", PUNA_CMD_IMATRIX, puna_imatrix_main, NULL,
     "Measure which weights matter on a text, as llama-imatrix does", "-m model-f16.gguf -f calibration.txt"},
    {"perplexity", PUNA_CMD_PERPLEXITY, puna_perplexity_main, NULL,
     "Measure perplexity or KL divergence, as llama-perplexity does",
     "-m model-q4.gguf --base model-f16.gguf -f wiki.test.raw"},
    {"split", PUNA_CMD_SPLIT, puna_split_main, "FILE OUT",
     "Cut a GGUF file into shards or merge them, as llama-gguf-split does",
     "--split-max-size 48G model.gguf shards/model"},
    {"inspect", PUNA_CMD_INSPECT, puna_inspect_main, "PATH [OUT.gguf]",
     "Show a model's keys and tensors, or edit keys into a new file", "model.gguf --json"},
    {"devices", PUNA_CMD_DEVICES, puna_devices_main, NULL, "List the GPUs and CPU instruction sets", NULL},
    {"check", PUNA_CMD_CHECK, puna_check_main, NULL, "Compare every operation on every device with the reference code",
     "--device CPU --filter matmul"},
    {"completions", PUNA_CMD_ABOUT, puna_completions_main, "bash|zsh|fish", "Print the completion script for a shell",
     "bash"},
    {"manual", PUNA_CMD_ABOUT, puna_manual_main, NULL, "Print the source of the manual page", "| man -l -"},
    {"help", PUNA_CMD_ABOUT, puna_help_main, "COMMAND", "Describe a command and its flags", "run"},
};

const puna_command *puna_commands(size_t *count) {
    *count = PUNA_COUNT(commands);
    return commands;
}

puna_status puna_command_named(const char *name, const puna_command **out, puna_error *err) {
    puna_guess guess = {.typed = puna_str_of(name)};
    for (size_t i = 0; i < PUNA_COUNT(commands); i++) {
        if (strcmp(name, commands[i].name) == 0) {
            *out = &commands[i];
            return PUNA_OK;
        }
        puna_guess_consider(&guess, puna_str_of(commands[i].name));
    }
    if (guess.best.length)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "unknown command '%.200s'; did you mean '%.*s'?", name,
                         PUNA_STR_ARG(guess.best));
    return puna_fail(err, PUNA_ERR_ARGUMENT, "unknown command '%.200s'; 'puna help' lists the commands", name);
}
