/* A model's files, read into a graph. */
#pragma once

#include "format/key_override.h"
#include "graph/graph.h"
#include "model/adapters.h"
#include "model/media_traits.h"
#include "model/pooling.h"

/* What to do about a layer that predicts further tokens. */
typedef enum {
    PUNA_PREDICTOR_IGNORE,
    PUNA_PREDICTOR_FEED,  /* the graph's hidden state has a row for every token */
    PUNA_PREDICTOR_ALONE, /* the graph is that layer's, and the files need hold no other */
    PUNA_PREDICTOR_KEEP   /* claim a folder's too, if it has one, for writing it out */
} puna_predictor_use;

typedef struct {
    puna_predictor_use predictor;
    const puna_type_info *quant; /* NULL: a GGUF's own types, Q8_0 for safetensors, F16 for an encoder's */
    const puna_reporter *reporter;
    puna_key_overrides overrides;
    const char *pooling; /* as in puna_model_options */
    bool takes_media;    /* batches may have embeddings, and positions that differ between axes */
    const puna_adapter *adapters;
    size_t n_adapters;
} puna_network_options;

typedef struct {
    struct puna_source *source;
    const puna_metadata *metadata;
    const char *folder; /* of a Hugging Face model, which holds the tokenizer's files; NULL for GGUF */
    puna_graph graph;   /* ends in CANDIDATES, if it has logits */

    puna_adapter_set adapters; /* their matrices are in the graph, but not in the source */

    const puna_tensor *token_table;
    const puna_type_info *quant; /* as it was loaded */
    const char *arch;
    char description[96]; /* "llama 1.2B Q4_K_M" */
    int layers, width;
    puna_media_traits media;
    bool is_causal;
    puna_pooling pooling;
    size_t vocab_size;       /* rows of logits */
    int32_t trained_context; /* positive */
    int32_t max_context;     /* the size of a learned position table, else INT32_MAX */
    uint64_t parameters, weight_bytes;
} puna_network;

static inline bool puna_network_embeds(const puna_network *network) { return network->pooling.size > 0; }

/* Checks every key and shape. Reads vectors and adapters, but no matrix of the model. */
puna_status puna_network_open(const char *path, const puna_network_options *options, puna_network **out,
                              puna_error *err);
void puna_network_close(puna_network *network);
