/* The inside of a puna_model. */
#pragma once

#include "chat/template.h"
#include "model/network.h"

struct puna_model {
    puna_network *network;
    puna_tokenizer *tokenizer;
    puna_chat_template *chat_template; /* NULL if the model has none, or one that does not parse */
    puna_error template_error;         /* which of the two */
    puna_reporter reporter;
    /* PUNA_REQUEST_OPTIONS_INIT, with the sampling values that the model's files recommend. */
    puna_request_options request_defaults;
};
