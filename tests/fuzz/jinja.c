/* Any bytes as a chat template: parsed, probed, and used for a turn with tools. */
#include "chat/turn.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char request_text[] =
        "{\"messages\": [{\"role\": \"user\", \"content\": \"H\\u00e9 <b>\"}], \"tool_choice\": \"required\", "
        "\"tools\":"
        " [{\"name\": \"f\", \"parameters\": {\"properties\": {\"a\": {}, \"b\": {\"enum\": [\"x\", 1.5]}}}}]}";
    puna_buf source = {0};
    puna_buf_add(&source, data, size);
    json_t *request = json_loads(request_text, 0, NULL);
    puna_chat_template *chat_template = NULL;
    puna_chat_turn *turn = NULL;
    puna_grammar *grammar = NULL;
    puna_chat_template_load(&(puna_chat_template_origin){.override = source.data}, &chat_template, NULL);
    if (chat_template) puna_chat_turn_begin(chat_template, &(puna_chat_settings){0}, request, &turn, NULL);
    if (turn) {
        puna_chat_turn_grammar(turn, &grammar, NULL);
        puna_chat_turn_add_text(turn, puna_buf_str(&source), NULL);
        puna_chat_turn_finish(turn, NULL);
    }
    puna_grammar_free(grammar);
    puna_chat_turn_free(turn);
    puna_chat_template_free(chat_template);
    json_decref(request);
    puna_buf_free(&source);
    return 0;
}
