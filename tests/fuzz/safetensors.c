/* Any bytes as a Hugging Face folder: its configuration, and safetensors whole or in shards. */
#include "fuzz/support/files.h"
#include "fuzz/support/model.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"config.json",
                                        "generation_config.json",
                                        "model.safetensors",
                                        "model.safetensors.index.json",
                                        "model-00001-of-00003.safetensors",
                                        "model-00002-of-00003.safetensors",
                                        "model-00003-of-00003.safetensors"};
    fuzz_load_model(fuzz_write_files((puna_str){(const char *)data, size}, names, PUNA_COUNT(names)), size);
    return 0;
}
