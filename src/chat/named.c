#include "chat/named.h"

#include <string.h>

#include "base/alloc.h"
#include "chat/pattern.h"

/* In a turn, * stands for the message, % for the message without white space around it, and @ for its role. If a
 * user's turn has ^, system turns wait and go there. A $ is <s> in every turn but the first. */
typedef struct {
    const char *name;
    const char *system, *user, *assistant;
    const char *prompt; /* for the reply */
    const char *start;
} named_format;

#define EVERY(turn) turn, turn, turn
#define LLAMA2_SYSTEM(text) "<<SYS>>\n" text "\n<</SYS>>\n\n"
#define COMMAND_R(role) "<|START_OF_TURN_TOKEN|><|" role "_TOKEN|>"
#define COMMAND_R_TURN(role) COMMAND_R(role) "%<|END_OF_TURN_TOKEN|>"
#define GRANITE \
    EVERY("<|start_of_role|>@<|end_of_role|>*<|end_of_text|>\n"), "<|start_of_role|>assistant<|end_of_role|>"
#define EXAONE "[|@|]%[|endofturn|]\n", "[|@|]%\n", "[|@|]%[|endofturn|]\n", "[|assistant|]"
#define BAILING "<role>SYSTEM</role>*", "<role>HUMAN</role>*", "<role>ASSISTANT</role>*"
#define HUNYUAN_SYSTEM "*<｜hy_place▁holder▁no▁3｜>"

static const named_format formats[] = {
    {"bailing", BAILING, "<role>ASSISTANT</role>", ""},
    {"bailing-think", BAILING, "<role>ASSISTANT</role><think>", ""},
    {"chatglm3", EVERY("<|@|>\n *"), "<|assistant|>", "[gMASK]sop"},
    {"chatglm4", EVERY("<|@|>\n*"), "<|assistant|>\n", "[gMASK]<sop>"},
    {"chatml", EVERY("<|im_start|>@\n*<|im_end|>\n"), "<|im_start|>assistant\n", ""},
    {"command-r", COMMAND_R_TURN("SYSTEM"), COMMAND_R_TURN("USER"), COMMAND_R_TURN("CHATBOT"), COMMAND_R("CHATBOT"),
     ""},
    {"deepseek", "*", "### Instruction:\n*\n", "### Response:\n*\n<|EOT|>\n", "### Response:\n", ""},
    {"deepseek-ocr", EVERY("*"), "", ""},
    {"deepseek2", "*\n\n", "User: *\n\n", "Assistant: *<｜end▁of▁sentence｜>", "Assistant:", ""},
    {"deepseek3", "*\n\n", "<｜User｜>*", "<｜Assistant｜>*<｜end▁of▁sentence｜>", "<｜Assistant｜>", ""},
    {"exaone-moe", EVERY("<|@|>\n%<|endofturn|>\n"), "<|assistant|>\n", ""},
    {"exaone3", EXAONE, ""},
    {"exaone4", EXAONE, ""},
    {"falcon3", EVERY("<|@|>\n*\n"), "<|assistant|>\n", ""},
    {"gemma", "%\n\n", "<start_of_turn>user\n^%<end_of_turn>\n", "<start_of_turn>model\n%<end_of_turn>\n",
     "<start_of_turn>model\n", ""},
    {"gigachat", "*<|message_sep|>", "@<|role_sep|>*<|message_sep|>available functions<|role_sep|>[]<|message_sep|>",
     "@<|role_sep|>*<|message_sep|>", "assistant<|role_sep|>", "<s>"},
    {"glmedge", EVERY("<|@|>\n*"), "<|assistant|>", ""},
    {"granite", GRANITE, ""},
    {"granite-4.0", GRANITE, ""},
    {"granite-4.1", GRANITE, ""},
    {"grok-2", "System: %<|separator|>\n\n", "Human: %<|separator|>\n\n", "Assistant: *<|separator|>\n\n",
     "Assistant:", ""},
    {"hunyuan-dense", HUNYUAN_SYSTEM, "<｜hy_User｜>*<｜hy_Assistant｜>",
     "<｜hy_Assistant｜>*<｜hy_place▁holder▁no▁2｜>", "", ""},
    {"hunyuan-moe", "<|startoftext|>*<|extra_4|>", "<|startoftext|>*<|extra_0|>", "*<|eos|>", "", ""},
    {"hunyuan-vl", HUNYUAN_SYSTEM, "*<｜hy_User｜>", "*<｜hy_Assistant｜>", "", "<｜hy_begin▁of▁sentence｜>"},
    {"kimi-k2", EVERY("<|im_@|>@<|im_middle|>*<|im_end|>"), "<|im_assistant|>assistant<|im_middle|>", ""},
    {"llama2", "*\n", "[INST] ^* [/INST]", "*</s>", "", ""},
    {"llama2-sys", LLAMA2_SYSTEM("*"), "[INST] ^* [/INST]", "*</s>", "", ""},
    {"llama2-sys-bos", LLAMA2_SYSTEM("*"), "$[INST] ^* [/INST]", "*</s>", "", ""},
    {"llama2-sys-strip", LLAMA2_SYSTEM("%"), "[INST] ^% [/INST]", "%</s>", "", ""},
    {"llama3", EVERY("<|start_header_id|>@<|end_header_id|>\n\n%<|eot_id|>"),
     "<|start_header_id|>assistant<|end_header_id|>\n\n", ""},
    {"llama4", EVERY("<|header_start|>@<|header_end|>\n\n%<|eot|>"), "<|header_start|>assistant<|header_end|>\n\n", ""},
    {"megrez", EVERY("<|role_start|>@<|role_end|>*<|turn_end|>"), "<|role_start|>assistant<|role_end|>", ""},
    {"minicpm", "%", "<用户>%<AI>", "%", "", ""},
    {"mistral-v1", "*\n\n", " [INST] ^* [/INST]", " *</s>", "", ""},
    {"mistral-v3", "*\n\n", "[INST] ^*[/INST]", " %</s>", "", ""},
    {"mistral-v3-tekken", "*\n\n", "[INST]^*[/INST]", "*</s>", "", ""},
    {"mistral-v7", "[SYSTEM_PROMPT] *[/SYSTEM_PROMPT]", "[INST] *[/INST]", " *</s>", "", ""},
    {"mistral-v7-tekken", "[SYSTEM_PROMPT]*[/SYSTEM_PROMPT]", "[INST]*[/INST]", "*</s>", "", ""},
    {"monarch", EVERY("$@\n*</s>\n"), "<s>assistant\n", ""},
    {"openchat", "*<|end_of_turn|>", "GPT4 Correct User: *<|end_of_turn|>", "GPT4 Correct Assistant: *<|end_of_turn|>",
     "GPT4 Correct Assistant:", ""},
    {"orion", "*\n\n", "Human: ^*\n\nAssistant: </s>", "*</s>", "", ""},
    {"phi3", EVERY("<|@|>\n*<|end|>\n"), "<|assistant|>\n", ""},
    {"phi4", EVERY("<|im_start|>@<|im_sep|>*<|im_end|>"), "<|im_start|>assistant<|im_sep|>", ""},
    {"rwkv-world", "System: %\n\n", "User: %\n\n", "Assistant: %\n\n", "Assistant:", ""},
    {"seed_oss", "<seed:bos>@\n*<seed:eos>", "<seed:bos>@\n*<seed:eos>", "<seed:bos>@\n%<seed:eos>",
     "<seed:bos>assistant\n", ""},
    {"smolvlm", "*\n\n", "User: *<end_of_utterance>\n", "Assistant: *<end_of_utterance>\n",
     "Assistant:", "<|im_start|>"},
    {"solar-open", EVERY("<|begin|>@<|content|>*<|end|>"), "<|begin|>assistant", ""},
    {"vicuna", "*\n\n", "USER: *\n", "ASSISTANT: *</s>\n", "ASSISTANT:", ""},
    {"vicuna-orca", "SYSTEM: *\n", "USER: *\n", "ASSISTANT: *</s>\n", "ASSISTANT:", ""},
    {"yandex", "", " Пользователь: *\n\n", " Ассистент: *\n\n", " Ассистент:[SEP]", ""},
    {"zephyr", EVERY("<|@|>\n*<|endoftext|>\n"), "<|assistant|>\n", ""},
};

bool puna_is_template_name(puna_str text) {
    for (size_t i = 0; i < text.length; i++)
        if (!puna_is_alnum(text.data[i]) && text.data[i] != '-' && text.data[i] != '.') return false;
    return text.length > 0;
}

/* Writes the turn as an expression. */
static void add_statement(puna_buf *source, const char *before, const char *turn, const char *after) {
    static const char holes[] = "*%@^$";
    static const char *const fillings[] = {"text", "text | trim", "m.role", "held.system", "held.bos"};
    puna_buf_printf(source, "%s'", before);
    for (; *turn; turn++) {
        const char *hole = strchr(holes, *turn);
        if (hole)
            puna_buf_printf(source, "' ~ %s ~ '", fillings[hole - holes]);
        else
            puna_buf_add(source, turn, 1);
    }
    puna_buf_printf(source, "'%s", after);
}

static void write_source(const named_format *format, puna_buf *source) {
    const bool holds_system = strchr(format->user, '^');
    add_statement(source, "{{ ", format->start, " }}{% set held = namespace(system='', bos='') %}");
    puna_buf_add_text(source, "{% for m in messages %}{% set text = m.content or '' %}{% if m.role == 'system' %}");
    if (holds_system)
        add_statement(source, "{% set held.system = held.system ~ ", format->system, " %}");
    else
        add_statement(source, "{{ ", format->system, " }}{% set held.bos = '<s>' %}");
    add_statement(source, "{% elif m.role == 'user' %}{{ ", format->user,
                  " }}{% set held.system = '' %}{% set held.bos = '<s>' %}");
    add_statement(source, "{% elif m.role == 'assistant' %}{{ ", format->assistant, " }}{% endif %}{% endfor %}");
    add_statement(source, "{% if add_generation_prompt %}{{ ", format->prompt, " }}{% endif %}");
}

puna_status puna_named_template(puna_str name, puna_buf *source, puna_error *err) {
    for (size_t i = 0; i < PUNA_COUNT(formats); i++) {
        if (!puna_str_is_nocase(name, formats[i].name)) continue;
        write_source(&formats[i], source);
        return source->failed ? puna_fail_memory(err) : PUNA_OK;
    }
    return puna_fail(err, PUNA_ERR_ARGUMENT,
                     "no chat template is named '%.*s': give Jinja source, a file with --chat-template-file, or a name "
                     "such as chatml, llama3, gemma, mistral-v7 or phi4 (docs/templates.md has all)",
                     PUNA_STR_ARG(name));
}
