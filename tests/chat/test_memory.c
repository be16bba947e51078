/* A whole turn, with each allocation failing in turn. */
#include "chat/turn.h"
#include "support/test.h"

static const char source[] =
    "{% for m in messages %}<{{ m.role }}>{% if m.thinking %}<t>{{ m.thinking }}</t>{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %}<f={{ c.function.name }}>{% for k, v in c.function.arguments | items %}"
    "<p={{ k }}>{{ v }}</p>{% endfor %}</f>{% endfor %}<end>{% endfor %}{% if add_generation_prompt %}<assistant>{% "
    "endif %}";

static const char request_text[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"},"
                                   " {\"role\": \"assistant\", \"tool_calls\": [{\"function\": {\"name\": \"f\", "
                                   "\"arguments\": \"{\\\"a\\\": 1}\"}}]},"
                                   " {\"role\": \"tool\", \"content\": \"2\"}],"
                                   " \"tools\": [{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": "
                                   "{\"a\": {\"type\": \"array\"}}}}}]}";

static const puna_chat_template_origin origin = {.override = source};

static puna_status load(void *user) {
    (void)user;
    puna_chat_template *chat_template;
    const puna_status status = puna_chat_template_load(&origin, &chat_template, NULL);
    if (status == PUNA_OK)
        assert_int_equal(puna_chat_template_format(chat_template, NULL)->reply.calls.form, PUNA_CALLS_TAGGED);
    puna_chat_template_free(chat_template);
    return status;
}

static puna_status take_turn(void *chat_template) {
    json_t *request = json_loads(request_text, 0, NULL);
    puna_chat_turn *turn;
    puna_grammar *grammar = NULL;
    puna_status status = puna_chat_turn_begin(chat_template, &(puna_chat_settings){0}, request, &turn, NULL);
    if (status == PUNA_OK) status = puna_chat_turn_grammar(turn, &grammar, NULL);
    if (status == PUNA_OK)
        status = puna_chat_turn_add_text(turn, puna_str_of("<t>Hm</t>So <f=f><p=a>['x']</p></f>"), NULL);
    if (status == PUNA_OK) status = puna_chat_turn_finish(turn, NULL);
    if (status == PUNA_OK) {
        const puna_chat_reply *reply = puna_chat_turn_reply(turn);
        assert_string_equal(reply->reasoning.data, "Hm");
        assert_string_equal(reply->content.data, "So");
        assert_int_equal(reply->n_calls, 1);
        assert_string_equal(reply->calls[0].arguments.data, "{\"a\":[\"x\"]}");
    }
    puna_grammar_free(grammar);
    puna_chat_turn_free(turn);
    json_decref(request);
    return status;
}

TEST(deriving_survives_a_lack_of_memory) { test_each_allocation_failing(load, NULL); }

TEST(a_turn_survives_a_lack_of_memory) {
    puna_error err;
    puna_chat_template *chat_template;
    assert_ok(puna_chat_template_load(&origin, &chat_template, &err));
    test_each_allocation_failing(take_turn, chat_template);
    puna_chat_template_free(chat_template);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(deriving_survives_a_lack_of_memory),
        cmocka_unit_test(a_turn_survives_a_lack_of_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
