/* The flags of `serve` alone. */
#include "cli/option_rows.h"

static const puna_option server_options[] = {
    {"--host", "ADDRESSES", SERVE, FIELD(TEXT, serve.hosts), .env = "HOST",
     .help = "Where to listen, with commas between; a name that ends in .sock is a Unix socket (default: 127.0.0.1)"},
    {"--port", "N", SERVE, RANGE(INT, serve.port, 0, 65535), .env = "PORT",
     .help = "The port; 0 takes a free one and reports it (default: 8080)"},
    {"-a --alias", "NAMES", SERVE, FIELD(TEXT, serve.aliases), .env = "ALIAS",
     .help = "The model's names, with commas between; replies carry the first (default: the file's)"},
    {"--api-key", "KEYS", SERVE, FIELD(JOINED, serve.api_keys), .env = "API_KEY",
     .help = "Keys that clients must send, with commas between (default: LLAMA_API_KEY, or none)"},
    {"--api-key-file", "FILE", SERVE, FIELD(TEXT, serve.api_key_file), .env = "API_KEY_FILE",
     .help = "More keys, one on each line"},
    {"--cors-origins", "ORIGINS", SERVE, FIELD(TEXT, serve.origins), .env = "CORS_ORIGINS",
     .help = "Other sites whose pages may use the server, with commas between; * is all, and localhost any local one"},
    {"--ssl-key-file", "FILE", SERVE, FIELD(TEXT, serve.key_file), .env = "SSL_KEY_FILE",
     .help = "Serve HTTPS with this private key, in PEM"},
    {"--ssl-cert-file", "FILE", SERVE, FIELD(TEXT, serve.certificate_file), .env = "SSL_CERT_FILE",
     .help = "Its certificate chain, in PEM"},
    {"--api-prefix", "PREFIX", SERVE, FIELD(TEXT, serve.prefix), .env = "API_PREFIX",
     .help = "Put every route below a path, such as /llm"},
    {"-to --timeout", "SECONDS", SERVE, RANGE(INT, serve.timeout, 0, INT32_MAX), .env = "TIMEOUT",
     .help = "Close a connection whose client is silent or does not read for so long; 0 is never (default: 3600)"},
    {"--sse-ping-interval", "SECONDS", SERVE, RANGE(INT, serve.ping_interval, -1, INT32_MAX),
     .env = "SSE_PING_INTERVAL",
     .help = "Send a comment when a stream is silent for so long; -1 is never (default: 30)"},
    {"--stall-timeout", "SECONDS", SERVE, RANGE(REAL, serve.stall_timeout, 0, 1e9),
     .help = "/health fails while one step takes longer; 0 is never (default: 300)"},
    {"--metrics", NULL, SERVE, FIELD(SWITCH, serve.metrics), .env = "ENDPOINT_METRICS", .help = "Serve /metrics"},
    {"--slots", NULL, SERVE, FIELD(SWITCH, serve.slots), .negative = "--no-slots", .env = "ENDPOINT_SLOTS",
     .help = "Serve /slots (default: on)"},
    {"--ui --webui", NULL, SERVE, FIELD(SWITCH, serve.page), .negative = "--no-ui --no-webui", .env = "UI WEBUI",
     .help = "Serve the web page (default: on)"},
    {"--path", "PATH", SERVE, FIELD(TEXT, serve.page_folder), .env = "STATIC_PATH",
     .help = "Serve the files of this folder in place of that page, to clients without a key too"},
};

static const puna_option router_options[] = {
    {"--models-dir", "PATH", SERVE, FIELD(TEXT, router.folder), .env = "MODELS_DIR",
     .help = "Offer the models in this folder, beside the downloaded ones, and load them as requests name them"},
    {"--models-preset", "FILE", SERVE, FIELD(TEXT, router.preset), .env = "MODELS_PRESET",
     .help = "An INI file with a section of flags for each model, and [*] for all"},
    {"--models-max", "N", SERVE, RANGE(INT, router.most, 0, INT32_MAX), .env = "MODELS_MAX",
     .help = "The most models in memory at once; 0 is as many as fit (default: 4)"},
    {"--models-autoload", NULL, SERVE, RANGE(CONSTANT, router.autoloads, 0, 1), .negative = "--no-models-autoload",
     .env = "MODELS_AUTOLOAD", .help = "Load a model when a request names it (default: on)"},
    {"--models-manage", NULL, SERVE, FIELD(SWITCH, router.may_manage), .env = "MODELS_MANAGE",
     .help = "Let requests download models from the hub, and delete downloaded ones"},
    {"--sleep-idle-seconds", "N", SERVE, RANGE(INT, router.sleep, -1, INT32_MAX),
     .help =
         "Unload a model that is idle for so long, until the next request; also with one model (default: -1, never)"},
};

static const puna_option prompt_options[] = {
    {"--prefill-assistant", NULL, SERVE, FIELD(SWITCH, serve.prefill), .negative = "--no-prefill-assistant",
     .env = "PREFILL_ASSISTANT", .help = "Continue a last message that is the assistant's (default: on)"},
};

static const puna_option engine_options[] = {
    {"-np --parallel", "N", SERVE, RANGE(INT, parallel, -1, MAX_SEQUENCES), .env = "N_PARALLEL",
     .help = "Sequences that run at once and share the context; the rest wait (default: 4)"},
    {"--cache-prompt", NULL, SERVE, FIELD(SWITCH, serve.cache_prompt), .negative = "--no-cache-prompt",
     .env = "CACHE_PROMPT", .help = "Reuse what other requests have computed of a prompt (default: on)"},
    {"--cache-idle-slots --clear-idle", NULL, SERVE, FIELD(SWITCH, tiers.keeps_idle_pages),
     .negative = "--no-cache-idle-slots --no-clear-idle", .env = "CACHE_IDLE_SLOTS",
     .help = "Move the pages of idle conversations to --cache-ram rather than drop them (default: on)"},
    {"--slot-save-path", "DIR", SERVE, FIELD(TEXT, tiers.slot_folder),
     .help = "Let clients save and restore slots in this folder"},
    {"--spm-infill", NULL, SERVE, FIELD(SWITCH, serve.suffix_first),
     .help = "Put the suffix before the prefix when infilling, as some models prefer"},
};

static const puna_option ignored_options[] = {
    {"--jinja -kvu --kv-unified", NULL, SERVE, IGNORED(IMPLIED)},
    {"-no-kvu --no-kv-unified", NULL, SERVE, IGNORED("all requests share one cache")},
    {"-sps --slot-prompt-similarity --threads-http", "N", SERVE, IGNORED(TUNED)},
    {"--props", NULL, SERVE, IGNORED("no property can be changed while serving"), .env = "ENDPOINT_PROPS"},
    {"--tags --ui-config --ui-config-file --webui-config --webui-config-file --models-memory-margin --connect-code",
     "VALUE", SERVE, IGNORED("it tunes a feature that Puna lacks")},
};

static const puna_option refused_options[] = {
    {"--tools --mcp-servers-*", "VALUE", SERVE, REFUSED("running tools on the server"), .env = "TOOLS"},
    {"-ag --agent --ui-mcp-proxy --webui-mcp-proxy", NULL, SERVE, REFUSED("running tools on the server"),
     .env = "AGENT"},
    {"--connect", NULL, SERVE, REFUSED("opening a tunnel"), .env = "CONNECT"},
};

static void set_defaults(puna_args *args) {
    args->tiers.keeps_idle_pages = true;
    args->serve.page = args->serve.slots = args->serve.cache_prompt = args->serve.prefill = true;
}

const puna_option_table puna_serve_options = {
    set_defaults,
    {
        ROWS(SERVER, server_options),
        ROWS(ROUTER, router_options),
        ROWS(PROMPT, prompt_options),
        ROWS(ENGINE, engine_options),
        ROWS(IGNORED, ignored_options),
        ROWS(REFUSED, refused_options),
    },
};
