/* Any bytes as a GGUF model, whole or in two shards. */
#include "fuzz/support/files.h"
#include "fuzz/support/model.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"m-00001-of-00002.gguf", "m-00002-of-00002.gguf"};
    const puna_str input = {(const char *)data, size};
    puna_str rest = input;
    fuzz_next_part(&rest);
    fuzz_write_files(input, names, PUNA_COUNT(names));
    fuzz_load_model(fuzz_path_of(names[rest.length ? size % 2 : 0]), size);
    return 0;
}
