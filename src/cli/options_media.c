/* The flags for images and audio. */
#include "cli/option_rows.h"

static const puna_option media_options[] = {
    {"--image --audio", "FILE", RUN, FIELD(TEXTS, media.files),
     .help = "Send this image or sound with the first message; repeat it, or use commas, for more"},
    {"-mm --mmproj", "FILE", REPLY | FIT, FIELD(TEXT, media.projector), .env = "MMPROJ",
     .help = "The GGUF file of the model's encoders (default: the one that comes with the model)"},
    {"-mmu --mmproj-url", "URL", REPLY | FIT, FIELD(TEXT, media.projector_url), .env = "MMPROJ_URL",
     .help = "Download that file from here"},
    {"--mmproj-auto", NULL, REPLY | FIT | PUNA_CMD_PULL, FIELD(SWITCH, media.seeks_projector),
     .negative = "--no-mmproj --no-mmproj-auto", .env = "MMPROJ_AUTO",
     .help = "Take the encoders that come with the model (default: on)"},
    {"--mmproj-offload", NULL, REPLY | FIT, FIELD(SWITCH, media.offloads), .negative = "--no-mmproj-offload",
     .env = "MMPROJ_OFFLOAD", .help = "Run the encoders on the GPU (default: on)"},
    {"--image-min-tokens", "N", REPLY | FIT, RANGE(INT, media.min_tokens, -1, MAX_TOKENS), .env = "IMAGE_MIN_TOKENS",
     .help = "Enlarge an image to this many tokens, if the model takes any size (default: the model's)"},
    {"--image-max-tokens", "N", REPLY | FIT, RANGE(INT, media.max_tokens, -1, MAX_TOKENS), .env = "IMAGE_MAX_TOKENS",
     .help = "Shrink an image to this many, likewise"},
    {"--media-path", "PATH", SERVE, FIELD(TEXT, media.folder),
     .help = "Let requests name files in this folder, as file://NAME (default: none)"},
    {"--media-urls", NULL, SERVE, FIELD(SWITCH, media.fetches_urls), .negative = "--no-media-urls", .env = "MEDIA_URLS",
     .help = "Fetch the URLs that requests name, at any address that this machine reaches (default: off)"},
};

static const puna_option ignored_options[] = {
    {"--mtmd-batch-max-tokens", "N", REPLY, IGNORED(TUNED)},
};

static const puna_option refused_options[] = {
    {"--video", "FILE", RUN, REFUSED("reading video")},
};

static void set_defaults(puna_args *args) { args->media.seeks_projector = args->media.offloads = true; }

const puna_option_table puna_media_options = {
    set_defaults,
    {ROWS(MEDIA, media_options), ROWS(IGNORED, ignored_options), ROWS(REFUSED, refused_options)},
};
