#include "server/routes.h"

#include <string.h>

#define GET(route_path, function) .path = (route_path), .method = PUNA_GET, .handler = (function)
#define POST(route_path, function) .path = (route_path), .method = PUNA_POST, .handler = (function)
#define MISSING(route_path, feature) .path = (route_path), .method = PUNA_POST, .missing = (feature)

static const char managing[] = "managing models, other than downloading and deleting them in router mode,";

/* A path that ends in a slash stands for all below it. */
static const puna_route routes[] = {
    {GET("/health", puna_status_health), .needs_no_key = true},
    {GET("/v1/health", puna_status_health), .needs_no_key = true},
    {GET("/models", puna_status_models), .needs_no_key = true},
    {GET("/v1/models", puna_status_models), .needs_no_key = true},
    {GET("/props", puna_status_props)},
    {GET("/slots", puna_status_slots)},
    {POST("/slots/", puna_slots_order)},
    {GET("/metrics", puna_status_metrics)},

    {GET("/lora-adapters", puna_adapters_list)},
    {POST("/lora-adapters", puna_adapters_scale), .takes_list = true},

    {POST("/completion", puna_native_completion)},
    {POST("/completions", puna_native_completion)},
    {POST("/infill", puna_native_infill)},
    {POST("/tokenize", puna_native_tokenize)},
    {POST("/detokenize", puna_native_detokenize)},
    {POST("/apply-template", puna_native_apply_template)},

    {POST("/v1/chat/completions", puna_openai_chat)},
    {POST("/chat/completions", puna_openai_chat)},
    {POST("/v1/chat/completions/input_tokens", puna_chat_count_tokens)},
    {POST("/v1/chat/completions/control", puna_openai_control)},
    {POST("/v1/completions", puna_openai_completions)},
    {POST("/v1/responses", puna_responses_create), .style = PUNA_STYLE_RESPONSES},
    {POST("/responses", puna_responses_create), .style = PUNA_STYLE_RESPONSES},
    {POST("/v1/responses/input_tokens", puna_responses_count)},

    {POST("/v1/messages", puna_anthropic_messages), .style = PUNA_STYLE_ANTHROPIC},
    {POST("/v1/messages/count_tokens", puna_anthropic_count)},

    {POST("/api/chat", puna_ollama_chat), .style = PUNA_STYLE_OLLAMA},
    {POST("/api/generate", puna_ollama_generate), .style = PUNA_STYLE_OLLAMA},
    {POST("/api/show", puna_ollama_show), .style = PUNA_STYLE_OLLAMA},
    {GET("/api/tags", puna_ollama_tags), .style = PUNA_STYLE_OLLAMA, .needs_no_key = true},
    {GET("/api/ps", puna_ollama_tags), .style = PUNA_STYLE_OLLAMA},
    {GET("/api/version", puna_ollama_version), .style = PUNA_STYLE_OLLAMA},

    {POST("/embedding", puna_embeddings_native)},
    {POST("/embeddings", puna_embeddings_native)},
    {POST("/v1/embeddings", puna_embeddings_openai)},
    {POST("/api/embed", puna_embeddings_ollama), .style = PUNA_STYLE_OLLAMA},
    {POST("/api/embeddings", puna_embeddings_ollama_single), .style = PUNA_STYLE_OLLAMA},
    {POST("/rerank", puna_rerank)},
    {POST("/reranking", puna_rerank)},
    {POST("/v1/rerank", puna_rerank)},
    {POST("/v1/reranking", puna_rerank)},

    {POST("/v1/audio/transcriptions", puna_transcribe), .takes_form = true},
    {POST("/audio/transcriptions", puna_transcribe), .takes_form = true},

    {MISSING("/v1/audio/speech", "speech synthesis")},
    {MISSING("/v1/audio/translations", "a route for translating audio")},
    {MISSING("/props", "changing properties")},
    {MISSING("/models", managing)},
    {MISSING("/models/", managing)},
    {MISSING("/api/pull", managing), .style = PUNA_STYLE_OLLAMA},
    {MISSING("/api/push", managing), .style = PUNA_STYLE_OLLAMA},
    {MISSING("/api/create", managing), .style = PUNA_STYLE_OLLAMA},
    {MISSING("/api/copy", managing), .style = PUNA_STYLE_OLLAMA},
    {MISSING("/api/delete", managing), .style = PUNA_STYLE_OLLAMA},
};

const puna_route *puna_route_find(const char *path, bool is_post) {
    const puna_route *found = NULL;
    for (const puna_route *route = routes; route < routes + PUNA_COUNT(routes); route++) {
        const bool is_folder = puna_str_ends(puna_str_of(route->path), "/");
        if (is_folder ? !puna_str_starts(puna_str_of(path), route->path) : strcmp(path, route->path) != 0) continue;
        if (!found || is_post == (route->method == PUNA_POST)) found = route;
    }
    return found;
}
