/* Finds which conversations a template can take. */
#include "chat/probe.h"

#define GENERATE ",'add_generation_prompt':true"
#define PARTS(first, second) "[{'type':'text','text':'" first "'},{'type':'text','text':'" second "'}]"

static bool shows(puna_prober *p, const char *messages, const char *variables, const char *word) {
    return puna_pattern_has(puna_probe_render(p, messages, variables), word);
}

/* In a render, this shows that a list or an object was printed as it is. */
#define HAS_QUOTED(text, word) (puna_pattern_has((text), "'" word "'") || puna_pattern_has((text), "\"" word "\""))

/* Keeps a trait only if it makes the template take a plain question. */
static bool cures(puna_prober *p, bool *trait) {
    *trait = true;
    *trait = shows(p, PROBE_QUESTION, GENERATE, PROBE_USER);
    return *trait;
}

static void find_content(puna_prober *p, puna_template_traits *traits) {
    const bool takes_text = shows(p, PROBE_QUESTION, GENERATE, PROBE_USER) || cures(p, &traits->needs_tool_list) ||
                            cures(p, &traits->needs_functions);
    const puna_str parts =
        puna_probe_render(p, "{'role':'user','content':" PARTS(PROBE_USER, PROBE_LATER) "}", GENERATE);

    traits->takes_parts =
        puna_pattern_has(parts, PROBE_USER) && puna_pattern_has(parts, PROBE_LATER) && !HAS_QUOTED(parts, PROBE_USER);
    traits->needs_parts = traits->takes_parts && !takes_text;
}

static const char *message(puna_prober *p, const char *role, const char *text) {
    if (!p->format->traits.needs_parts) return puna_probe_printf(p, "{'role':'%s','content':'%s'}", role, text);
    return puna_probe_printf(p, "{'role':'%s','content':[{'type':'text','text':'%s'}]}", role, text);
}

static void find_roles(puna_prober *p, puna_template_traits *traits) {
    const char *system = message(p, "system", PROBE_SYSTEM), *user = message(p, "user", PROBE_USER);
    const char *answer = message(p, "assistant", PROBE_CONTENT);
    traits->takes_system = shows(p, puna_probe_printf(p, "%s,%s", system, user), GENERATE, PROBE_SYSTEM);
    const puna_str late = puna_probe_render(
        p, puna_probe_printf(p, "%s,%s,%s,%s,%s", system, user, answer, message(p, "system", PROBE_LATER), user),
        GENERATE);
    traits->takes_late_system = puna_pattern_has(late, PROBE_SYSTEM) && puna_pattern_has(late, PROBE_LATER);

    /* Many templates print whatever role they get, though their models know only a few. */
    const puna_str source = puna_jinja_source(p->format->jinja);
    traits->takes_developer =
        HAS_QUOTED(source, "developer") &&
        shows(p, puna_probe_printf(p, "%s,%s", message(p, "developer", PROBE_SYSTEM), user), GENERATE, PROBE_SYSTEM);
}

static void find_toggle(puna_prober *p, puna_template_traits *traits) {
    static const puna_reasoning_switch toggles[] = {
        {"enable_thinking", "true", "false"}, {"thinking", "true", "false"},
        {"reasoning", "true", "false"},       {"thinking_mode", "\"enabled\"", "\"disabled\""},
        {"thinking_budget", "-1", "0"},       {"reasoning_effort", "\"high\"", "\"no_think\""},
    };
    const char *user = message(p, "user", PROBE_USER);
    for (size_t i = 0; i < PUNA_COUNT(toggles) && !traits->toggle; i++) {
        const puna_reasoning_switch *toggle = &toggles[i];
        /* Some templates print any word that they get. */
        const puna_str source = puna_jinja_source(p->format->jinja), value = puna_str_of(toggle->off);
        if (value.data[0] == '"' && puna_str_find(source, puna_str_part(value, 1, value.length - 1), 0) == SIZE_MAX)
            continue;
        const puna_str on =
            puna_probe_render(p, user, puna_probe_printf(p, GENERATE ",'%s':%s", toggle->name, toggle->on));
        const puna_str off =
            puna_probe_render(p, user, puna_probe_printf(p, GENERATE ",'%s':%s", toggle->name, toggle->off));
        if (on.length > 0 && off.length > 0 && !puna_str_equal(on, off)) traits->toggle = toggle;
    }
}

static puna_str answered(puna_prober *p, puna_probe_answer answer) {
    return puna_probe_after_question(p, puna_probe_message(p, answer), "");
}

static bool shows_call(puna_prober *p) {
    const puna_str text = answered(p, (puna_probe_answer){.calls = 1});
    /* A template that prints the arguments as they come expects the JSON text. */
    const bool is_wrong = puna_pattern_has(text, "{'" PROBE_KEY "'") || puna_pattern_has(text, "\\\"" PROBE_KEY);
    return puna_pattern_has(text, PROBE_TOOL) && puna_pattern_has(text, PROBE_NUMBER) && !is_wrong;
}

static bool find_call_shape(puna_prober *p, puna_template_traits *traits) {
    for (unsigned shape = 0; shape < 8; shape++) {
        traits->needs_text_arguments = shape & 1;
        traits->needs_null_content = shape & 2;
        p->format->reply.calls.id_is_numbered = shape & 4;
        if (shows_call(p)) return true;
    }
    traits->needs_text_arguments = traits->needs_null_content = p->format->reply.calls.id_is_numbered = false;
    return false;
}

static void find_tools(puna_prober *p, puna_template_traits *traits) {
    const char *user = message(p, "user", PROBE_USER);
    p->offers_tools = true;
    const puna_str offered = puna_probe_render(p, user, GENERATE);
    p->offers_tools = offered.length > 0;
    traits->lists_tools = puna_pattern_has(offered, PROBE_TOOL);
    traits->needs_descriptions =
        traits->lists_tools &&
        !shows(p, user, GENERATE ",'tools':[{'type':'function','function':{'name':'" PROBE_TOOL "'}}]", PROBE_TOOL);
    traits->needs_parameter_descriptions =
        traits->lists_tools &&
        !shows(p, user,
               GENERATE ",'tools':[{'type':'function','function':{'name':'" PROBE_TOOL "','description':'',"
                        "'parameters':{'type':'object','properties':{'a':{'type':'string'}},'required':[]}}}]",
               PROBE_TOOL);

    traits->renders_calls = find_call_shape(p, traits);
    if (!traits->renders_calls) return;
    traits->renders_parallel_calls = puna_pattern_has(answered(p, (puna_probe_answer){.calls = 2}), PROBE_TOOL_2);
    traits->needs_short_ids = answered(p, (puna_probe_answer){.calls = 1, .id = "call_" PROBE_ID}).length == 0;
}

static void find_results(puna_prober *p, puna_template_traits *traits) {
    const char *call = puna_probe_message(p, (puna_probe_answer){.calls = 1, .content = !traits->renders_calls});
    const char *messages = puna_probe_printf(
        p, "%s,{'role':'tool','tool_call_id':'" PROBE_ID "','name':'" PROBE_TOOL "','content':'" PROBE_RESULT "'}",
        call);
    traits->renders_results = puna_pattern_has(puna_probe_after_question(p, messages, GENERATE), PROBE_RESULT);
}

static bool shows_reasoning(puna_prober *p) {
    puna_str text = answered(p, (puna_probe_answer){.reasoning = true, .content = true});
    if (!puna_pattern_has(text, PROBE_REASONING) && p->format->traits.renders_calls)
        text = answered(p, (puna_probe_answer){.reasoning = true, .calls = 1});
    return puna_pattern_has(text, PROBE_REASONING) && !HAS_QUOTED(text, "thinking");
}

static void find_reasoning(puna_prober *p, puna_template_traits *traits) {
    static const char *const keys[] = {"reasoning_content", "thinking", "reasoning", PUNA_REASONING_PART, NULL};
    for (size_t i = 0; (traits->reasoning_key = keys[i]) != NULL; i++)
        if (shows_reasoning(p)) break;
    if (!traits->reasoning_key) return;
    traits->refuses_reasoning_with_text =
        traits->renders_calls &&
        answered(p, (puna_probe_answer){.reasoning = true, .content = true, .calls = 1}).length == 0;

    const char *earlier =
        puna_probe_printf(p, "%s,%s", puna_probe_message(p, (puna_probe_answer){.reasoning = true, .content = true}),
                          message(p, "user", PROBE_LATER));
    const char *preserve = GENERATE ",'preserve_reasoning':true,'preserve_thinking':true,'clear_thinking':false,"
                                    "'truncate_history_thinking':false,'drop_thinking':false";
    traits->preserves_reasoning = puna_pattern_has(puna_probe_after_question(p, earlier, preserve), PROBE_REASONING);
}

void puna_derive_traits(puna_prober *p) {
    puna_template_traits *traits = &p->format->traits;
    find_content(p, traits);
    find_roles(p, traits);
    find_toggle(p, traits);
    find_tools(p, traits);
    find_results(p, traits);
    find_reasoning(p, traits);
}
