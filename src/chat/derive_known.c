/* Formats that are written out here, since no render shows them. */
#include "chat/probe.h"

#define RECIPIENT " to=functions." PUNA_HOLE_NAME
#define COMMENTARY "<|channel|>commentary"
#define ANALYSIS "<|channel|>analysis"
#define CONSTRAINT " <|constrain|>json"
#define BODY "<|message|>"

/* The template writes one spelling of a message's header, and the models use several. */
static const puna_reply_format harmony = {
    .origin = "Harmony channels",
    .reasoning_start = PUNA_PATTERN(ANALYSIS BODY),
    .reasoning_end = PUNA_PATTERN("<|end|><|start|>assistant"),
    .content_start = {3,
                      {PUNA_PATTERN("<|channel|>final" BODY), PUNA_PATTERN(COMMENTARY BODY),
                       PUNA_PATTERN("<|channel|>final" CONSTRAINT BODY)}},
    .ends = {3, {PUNA_PATTERN("<|return|>"), PUNA_PATTERN("<|call|>"), PUNA_PATTERN("<|end|>")}},
    .calls = {.form = PUNA_CALLS_JSON,
              .open = {8,
                       {PUNA_PATTERN(RECIPIENT COMMENTARY " json" BODY),
                        PUNA_PATTERN(RECIPIENT COMMENTARY CONSTRAINT BODY), PUNA_PATTERN(RECIPIENT COMMENTARY BODY),
                        PUNA_PATTERN(COMMENTARY RECIPIENT CONSTRAINT BODY),
                        PUNA_PATTERN(COMMENTARY RECIPIENT " json" BODY), PUNA_PATTERN(COMMENTARY RECIPIENT BODY),
                        PUNA_PATTERN(ANALYSIS RECIPIENT CONSTRAINT BODY), PUNA_PATTERN(ANALYSIS RECIPIENT BODY)}},
              .end = PUNA_PATTERN("<|call|>")},
};

#define NAME_AND_ARGUMENTS \
    .form = PUNA_CALLS_OBJECT, .name_key = PUNA_PATTERN("name"), .arguments_key = PUNA_PATTERN("arguments"), \
    .object_start = PUNA_PATTERN("{\"name\": \"" PUNA_HOLE_NAME "\", \"arguments\": "), \
    .object_end = PUNA_PATTERN("}")

static const puna_call_format generic = {NAME_AND_ARGUMENTS, .open = {1, {PUNA_PATTERN("<tool_call>\n")}},
                                         .next = {1, {PUNA_PATTERN("\n<tool_call>\n")}},
                                         .close = PUNA_PATTERN("\n</tool_call>")};

static const puna_call_format granite = {NAME_AND_ARGUMENTS, .open = {1, {PUNA_PATTERN("<|tool_call|>[")}},
                                         .next = {1, {PUNA_PATTERN(", ")}}, .finish = PUNA_PATTERN("]")};

static const puna_call_format lfm = {
    .form = PUNA_CALLS_LITERAL,
    .open = {1, {PUNA_PATTERN("<|tool_call_start|>[" PUNA_HOLE_NAME "(")}},
    .next = {1, {PUNA_PATTERN(", " PUNA_HOLE_NAME "(")}},
    .close = PUNA_PATTERN(")"),
    .finish = PUNA_PATTERN("]<|tool_call_end|>"),
    .parameter = {.start = PUNA_PATTERN(PUNA_HOLE_KEY "="),
                  .separator = PUNA_PATTERN(", "),
                  .quote = PUNA_PATTERN("\""),
                  .inner_quote = PUNA_PATTERN("\""),
                  .escapes = true},
};

void puna_derive_known(puna_prober *p, bool has_calls) {
    /* These templates list the tools, but expect earlier calls in the content. */
    static const struct {
        const char *sign, *origin;
        const puna_call_format *calls;
    } unrendered[] = {
        {"<|tool_list_start|>", "LFM2's Python calls", &lfm},
        {"List of tools: [", "LFM2's Python calls", &lfm},
        {"<|tool_call|>", "Granite 3's list of calls", &granite},
    };
    puna_template_traits *traits = &p->format->traits;
    puna_reply_format *reply = &p->format->reply;
    const puna_str source = puna_jinja_source(p->format->jinja);
    reply->origin = "derived from the template";
    if (puna_pattern_has(source, "<|channel|>") && puna_pattern_has(source, BODY)) *reply = harmony;
    if (has_calls || reply->origin == harmony.origin) return;

    traits->renders_calls = traits->needs_null_content = false;
    traits->renders_parallel_calls = true;
    for (size_t i = 0; traits->lists_tools && i < PUNA_COUNT(unrendered); i++) {
        if (!puna_pattern_has(source, unrendered[i].sign)) continue;
        reply->origin = unrendered[i].origin;
        reply->calls = *unrendered[i].calls;
        return;
    }
    traits->lists_tools = traits->renders_results = false;
    reply->origin = "the generic JSON scheme";
    reply->calls = generic;
}
