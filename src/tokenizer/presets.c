#include "tokenizer/presets.h"

#include "tokenizer/pipeline.h"

/* The patterns are the publishers'. Where one would take quadratic time on a long run, it is in an equivalent form
 * that looks at the run once. */

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WORDS_AND(digits) CONTRACTION "|" LEAD "\\p{L}+|" digits "|" SYMBOLS "[\\r\\n]*|"

#define UPPER "\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}"
#define LOWER "\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}"
#define CASED_WORDS(upper, lower, suffix) LEAD upper "*" lower "+" suffix "|" LEAD upper "+" lower "*" suffix
#define CASED_WORDS_AND(suffix, digits) \
    CASED_WORDS("[" UPPER "]", "[" LOWER "]", suffix) "|" digits "|" SYMBOLS "[\\r\\n/]*|" SPACES
#define GPT_4O CASED_WORDS_AND(CONTRACTION "?", "\\p{N}{1,3}")
#define KIMI_WORDS CASED_WORDS("[" UPPER "&&[^\\p{Han}]]", "[" LOWER "&&[^\\p{Han}]]", CONTRACTION "?")

/* Digits in threes from the right: the first group of a run, then each three after it. */
#define THOUSANDS(digit, end) "(?<!" digit ")" digit "{1,3}(?=(?:" digit "{3})*+" end ")|\\G(?<=" digit ")" digit "{3}"

#define HAN_AND_KANA "[\\u4E00-\\u9FA5\\u3040-\\u309F\\u30A0-\\u30FF]+"
#define DEEPSEEK_ASIAN "[\\u4E00-\\u9FA5\\u0800-\\u4E00\\uAC00-\\uD7FF]+"
#define DEEPSEEK_WORDS \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES
#define DEEPSEEK_LETTERS \
    "A-Za-z\\u00B5\\u00C0-\\u00D6\\u00D8-\\u00F6\\u00F8-\\u01BA\\u01BC-\\u01BF\\u01C4-\\u0293\\u0295-\\u02AF" \
    "\\u0370-\\u0373\\u0376\\u0377\\u037B-\\u037D\\u037F\\u0386\\u0388-\\u038A\\u038C\\u038E-\\u03A1" \
    "\\u03A3-\\u03F5\\u03F7-\\u0481\\u048A-\\u052F\\u0531-\\u0556\\u10A0-\\u10C5\\u13A0-\\u13F5\\u13F8-\\u13FD" \
    "\\u1C90-\\u1CBA\\u1CBD-\\u1CBF\\u1D00-\\u1D2B\\u1D6B-\\u1D77\\u1D79-\\u1D9A\\u1E00-\\u1F15\\u1F18-\\u1F1D" \
    "\\u1F20-\\u1F45\\u1F48-\\u1F4D\\u1F50-\\u1F57\\u1F59\\u1F5B\\u1F5D\\u1F5F-\\u1F7D\\u1F80-\\u1FB4" \
    "\\u1FB6-\\u1FBC\\u1FBE\\u1FC2-\\u1FC4\\u1FC6-\\u1FCC\\u1FD0-\\u1FD3\\u1FD6-\\u1FDB\\u1FE0-\\u1FEC" \
    "\\u1FF2-\\u1FF4\\u1FF6-\\u1FFC\\u2102\\u2107\\u210A-\\u2113\\u2115\\u2119-\\u211D\\u2124\\u2126\\u2128" \
    "\\u212A-\\u212D\\u212F-\\u2134\\u2139\\u213C-\\u213F\\u2145-\\u2149\\u214E\\u2183\\u2184\\u2C00-\\u2C7B" \
    "\\u2C7E-\\u2CE4\\u2CEB-\\u2CEE\\u2CF2\\u2CF3\\uA640-\\uA66D\\uA680-\\uA69B\\uA722-\\uA76F\\uA771-\\uA787" \
    "\\uA78B-\\uA78E\\uAB70-\\uABBF\\uFB00-\\uFB06\\uFB13-\\uFB17\\uFF21-\\uFF3A\\uFF41-\\uFF5A" \
    "\\x{10400}-\\x{1044F}\\x{104B0}-\\x{104D3}\\x{104D8}-\\x{104FB}\\x{10C80}-\\x{10CB2}\\x{10CC0}-\\x{10CF2}" \
    "\\x{118A0}-\\x{118DF}\\x{1E900}-\\x{1E943}"
#define BLOOM " ?[^(\\s|.,!?\\u2026\\u3002\\uFF0C\\u3001\\u0964\\u06D4\\u060C)]+"
#define LINES "[^\\n]+|\\n+"

#define JAIS_SPACES \
    "(?<![^\\S\\r\\n])\\s*[\\r\\n]+|\\s{512}(?!\\S)|\\s{256}(?!\\S)|\\s{128}(?!\\S)|\\s{64}(?!\\S)|\\s{32}(?!\\S)|" \
    "\\s{16}(?!\\S)|\\s{8}(?!\\S)|\\s{4}(?!\\S)|\\s{1,2}(?!\\S)|\\s"

static const puna_preset presets[] = {
    {" llama3 llama-v3 llama-bpe falcon3 falcon-h1 pixtral midm-2.0 lfm2 jina-v5-nano ",
     PUNA_PRESET_WHOLE_WORDS | PUNA_PRESET_BOS,
     {WORDS_AND("\\p{N}{1,3}") SPACES}},
    {" dbrx smaug-bpe glm4 chatglm-bpe ", 0, {WORDS_AND("\\p{N}{1,3}") SPACES}},
    {" qwen2 deepseek-r1-qwen kormo f2llmv2 hunyuan solar-open grok-2 stablelm2 megrez ",
     0,
     {WORDS_AND("\\p{N}") SPACES}},
    {" laguna ", 0, {LINES, WORDS_AND("\\p{N}") SPACES}},
    {" qwen35 ", 0, {CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES}},
    {" tekken ", PUNA_PRESET_WHOLE_WORDS | PUNA_PRESET_BOS, {CASED_WORDS_AND("", "\\p{N}")}},
    {" gpt-4o llama4 kanana2 talkie minimax-m2 ", 0, {GPT_4O}},
    {" granite-embed-multi-97m ", PUNA_PRESET_WHOLE_WORDS, {GPT_4O}},
    {" tiny_aya cohere2moe ", 0, {THOUSANDS("\\d", "\\b"), GPT_4O}},
    {" kimi-k2 ", PUNA_PRESET_MERGE_BY_ID, {"\\p{Han}+|" KIMI_WORDS "|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" SPACES}},
    {" youtu ",
     PUNA_PRESET_WHOLE_WORDS,
     {"[\\uAC00-\\uD7A3\\u3131-\\u318E]+|[\\uFF01\\u2026\\u201C\\u201D\\u2018\\u2019\\u2014\\uFF1A\\uFF1B\\uFF0C"
      "\\u3001-\\u303F\\uFE30-\\uFE4F]+|[\\u3105-\\u312F]+|" HAN_AND_KANA,
      CASED_WORDS_AND(CONTRACTION "?", "\\p{N}")}},
    {" gpt-2 phi-2 jina-es jina-de jina-v2-es jina-v2-de gigachat a.x-4.0 mellum modern-bert exaone4 mpt olmo jais"
     " jina-v1-en jina-v2-code roberta-bpe trillion granite-docling ",
     0,
     {PUNA_GPT2_WORDS}},
    {" starcoder refact codeshell exaone minerva-7b mellum2 command-r smollm ", 0, {"\\p{N}", PUNA_GPT2_WORDS}},
    {" falcon ", 0, {"[" PUNA_PUNCTUATION "]+", PUNA_GPT2_WORDS, "[0-9]{3}"}},
    {" default ", 0, {"[\\p{P}$+<=>^~|]+", PUNA_GPT2_WORDS, "\\p{N}+", "[0-9]{3}"}},
    {" deepseek-v3 hunyuan-dense joyai-llm ", 0, {"\\p{N}{1,3}", HAN_AND_KANA, DEEPSEEK_WORDS}},
    {" afmoe ",
     0,
     {THOUSANDS("\\p{N}", "(?!\\p{N})"),
      "[\\u4E00-\\u9FFF\\u3400-\\u4DBF\\u8C48-\\uFAFF\\u3040-\\u309F\\u30A0-\\u30FF\\uFF65-\\uFF9F\\u2F00-\\u2FDF"
      "\\u0E40-\\u0E7F\\u0E80-\\u0EFF\\u1780-\\u17FF\\u1000-\\u109F\\uAA60-\\uAA7F\\uA9E0-\\uA9FF\\uAC00-\\uD7AF"
      "\\u1100-\\u11FF]+",
      DEEPSEEK_WORDS}},
    {" deepseek-coder ", 0, {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_ASIAN, "\\p{N}"}},
    {" deepseek-llm ",
     0,
     {"[\\r\\n]", "\\s?[" DEEPSEEK_LETTERS "]+",
      "\\s?[!-/:-~\\uFF01-\\uFF0F\\uFF1A-\\uFF5E\\u2018-\\u201F\\u3000-\\u3002]+", "(?<!\\s)\\s++\\z", DEEPSEEK_ASIAN,
      "\\p{N}+"}},
    {" bailingmoe bailingmoe2 llada-moe ",
     0,
     {"'(?i:[sdmt]|ll|ve|re)|" LEAD "+\\p{L}+|\\p{N}|" SYMBOLS "+[\\r\\n]*|\\s*[\\r\\n]|\\s+(?!\\S)|\\s+"}},
    {" seed-coder ", 0, {CONTRACTION "|" LEAD "\\p{L}+|\\p{N}|" SYMBOLS "|" SPACES}},
    {" minicpm5 ", PUNA_PRESET_WHOLE_WORDS, {"\\p{N}{1,3}", WORDS_AND("\\p{N}+") SPACES}},
    {" exaone-moe ",
     0,
     {CONTRACTION "|" LEAD "(?:\\p{L}\\p{M}*(?: \\p{L}\\p{M}*)*)+|\\p{N}|" SYMBOLS
                  "[\\r\\n/]?|\\s*[\\r\\n]|\\s+(?!\\S)|\\s+"}},
    {" jais-2 ", 0, {WORDS_AND("\\p{N}{1,3}") JAIS_SPACES}},
    {" bloom gpt3-finnish poro-chat ", 0, {BLOOM}},
    {" viking ", 0, {BLOOM, "\\p{N}"}},
    {" superbpe ", 0, {"\\p{N}+", THOUSANDS("\\d", "(?!\\d)")}},
    {" chameleon ",
     PUNA_PRESET_BOS,
     /* NOLINTNEXTLINE(bugprone-suspicious-missing-comma): the punctuation is spliced into a class */
     {"<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", "[\\t\\n]|    |  ", "\\p{N}", "[" PUNA_PUNCTUATION "]",
      PUNA_GPT2_WORDS}},
    {" gemma4 granite-embed-multi-311m ",
     PUNA_PRESET_SPACE_MARK | PUNA_PRESET_WHOLE_NEWLINES | PUNA_PRESET_ALWAYS_BOS,
     {LINES}},
    {" sarvam-moe ", PUNA_PRESET_SPACE_MARK, {LINES}},
    {" whitespace ", PUNA_PRESET_NO_SPACES, {"\\S+"}},
};

const puna_preset *puna_preset_find(puna_str name) {
    for (size_t i = 0; name.length > 0 && i < PUNA_COUNT(presets); i++) {
        const puna_str names = puna_str_of(presets[i].names);
        for (size_t start = 1, end; start < names.length; start = end + 1) {
            end = puna_str_find(names, puna_str_of(" "), start);
            if (puna_str_equal(puna_str_part(names, start, end), name)) return &presets[i];
        }
    }
    return NULL;
}
