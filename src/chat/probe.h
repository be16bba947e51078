/* Rendering small conversations, whose every text is a word that no template contains. */
#pragma once

#include "chat/format.h"

#define PROBE_SYSTEM "qzsystem"
#define PROBE_USER "qzuser"
#define PROBE_LATER "qzlater"
#define PROBE_CONTENT "qzcontent"
#define PROBE_REASONING "qzreason"
#define PROBE_RESULT "qzresult"
#define PROBE_TOOL "qztool"
#define PROBE_TOOL_2 "qzother"
#define PROBE_ID "qzcallida"
#define PROBE_ID_2 "qzcallidb"
#define PROBE_KEY "qzkeya"
#define PROBE_KEY_2 "qzkeyb"
#define PROBE_TEXT "qzvalue"
#define PROBE_NUMBER "73519"

/* Probes are JSON with ' for ". */
#define PROBE_MESSAGE(role, content) "{'role':'" role "','content':'" content "'}"
#define PROBE_QUESTION PROBE_MESSAGE("user", PROBE_USER)
#define PROBE_ONE_ARGUMENT "{'" PROBE_KEY "':" PROBE_NUMBER "}"

/* All text lives in the format's memory. When that runs out, results are empty and `failed` is set. */
typedef struct {
    puna_chat_format *format;
    const json_t *defaults;
    bool offers_tools;
    bool failed;
    size_t header; /* the length of what comes between the user's text and a reply */
} puna_prober;

const char *puna_probe_printf(puna_prober *p, const char *format, ...) PUNA_PRINTF(2);
puna_str puna_probe_replace(puna_prober *p, puna_str text, puna_str old, const char *replacement);

/* `messages` are the items of a list, and `variables` further members, each after a comma. Reasoning is on unless they
 * say otherwise. Empty if the template refuses. */
puna_str puna_probe_render(puna_prober *p, const char *messages, const char *variables);
/* What follows the user's text when `messages` follow it. They may be empty. */
puna_str puna_probe_after_question(puna_prober *p, const char *messages, const char *variables);
/* The same, from the start of the reply. */
puna_str puna_probe_reply(puna_prober *p, const char *messages);

/* An assistant's message, in the shape that the traits ask for. What is not given is left out. */
typedef struct {
    bool reasoning, content;
    int calls; /* up to two */
    const char *arguments, *id;
} puna_probe_answer;
const char *puna_probe_message(puna_prober *p, puna_probe_answer answer);

/* ---- The stages of a derivation, in order ---- */

void puna_derive_traits(puna_prober *p);
void puna_derive_text(puna_prober *p);
/* Takes the markers of empty reasoning from the start of a reply. */
puna_str puna_derive_skip_reasoning(const puna_reply_format *reply, puna_str text);
/* False if the template's calls follow none of the forms. */
bool puna_derive_calls(puna_prober *p);
/* Fills in what the template does not show. */
void puna_derive_known(puna_prober *p, bool has_calls);
