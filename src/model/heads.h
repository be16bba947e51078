/* Reads the pooling of a model that embeds, and the layers that follow it. */
#pragma once

#include "model/config.h"
#include "model/hparams.h"

/* Whether the keys give a pooling, as those of models made for embeddings do. */
bool puna_has_pooling(puna_builder *b);

/* `wanted` is a pooling's name, or "auto" or NULL for the model's own. */
puna_pooling puna_pooling_read(puna_builder *b, const char *wanted);

/* One of transformers' names for an activation, in a key. */
puna_activation puna_key_activation(puna_builder *b, const char *name, const char *fallback);
/* Copies such a name from a setting to a key. */
void puna_config_activation(puna_config c, const char *name, const char *key, const char *fallback);

/* Whether the config is that of a sequence classifier, whose labels are then kept. */
bool puna_config_classifier(puna_config c);
/* Makes the model a classifier. The names must outlive it. */
void puna_set_labels(puna_builder *b, const puna_str *names, size_t count);
