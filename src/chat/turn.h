/* One turn of a chat: from an OpenAI-style request to a prompt and a grammar, and from tokens to the reply.
 *
 *     puna_chat_turn_begin(chat_template, &settings, request, &turn, err);
 *     puna_chat_turn_grammar(turn, &grammar, err);
 *     submit puna_chat_turn_prompt(turn) with the grammar, and for each token:
 *         puna_chat_turn_add_token(turn, token, err);
 *         send what puna_chat_turn_reply(turn) has gained;
 *         if (puna_chat_turn_is_over_budget(turn)) cancel, puna_chat_turn_end_reasoning, and submit again;
 *     puna_chat_turn_finish(turn, err);
 */
#pragma once

#include "chat/request.h"
#include "chat/template.h"

typedef struct puna_chat_turn puna_chat_turn;

/* Reads messages, tools, tool_choice, parallel_tool_calls, response_format, json_schema, chat_template_kwargs,
 * reasoning_effort, reasoning_format, reasoning_budget_tokens, add_generation_prompt and continue_final_message.
 * The turn keeps a reference to the request, whose members must not change. The template, and what the settings point
 * to, must outlive it. Each of a request's choices needs a turn of its own. */
puna_status puna_chat_turn_begin(const puna_chat_template *chat_template, const puna_chat_settings *settings,
                                 json_t *request, puna_chat_turn **out, puna_error *err);
void puna_chat_turn_free(puna_chat_turn *turn);

const puna_prompt *puna_chat_turn_prompt(const puna_chat_turn *turn);
/* What the tokens after that prompt must follow. The caller owns `*out`, which is NULL if they are free. */
puna_status puna_chat_turn_grammar(const puna_chat_turn *turn, puna_grammar **out, puna_error *err);

/* A turn decodes tokens itself, since the engine's text leaves out the control tokens that serve as markers. */
puna_status puna_chat_turn_add_token(puna_chat_turn *turn, puna_token token, puna_error *err);
/* In the place of tokens, for text that shows its markers. It counts for no budget. */
puna_status puna_chat_turn_add_text(puna_chat_turn *turn, puna_str text, puna_error *err);
puna_status puna_chat_turn_finish(puna_chat_turn *turn, puna_error *err);
/* It does not repeat what a prefilled message holds. */
const puna_chat_reply *puna_chat_turn_reply(const puna_chat_turn *turn);

bool puna_chat_turn_is_over_budget(const puna_chat_turn *turn);
/* Closes open reasoning, after the budget's message. The prompt then holds all tokens so far and those that close it,
 * so generation goes on from there, with a new grammar. */
puna_status puna_chat_turn_end_reasoning(puna_chat_turn *turn, puna_error *err);
/* Makes the turn over budget as soon as it is reasoning. */
void puna_chat_turn_spend_budget(puna_chat_turn *turn);
