/* Loading survives the failure of any one allocation. */
#include "base/disk.h"
#include "model/network.h"
#include "support/scratch.h"
#include "support/test.h"

enum { WIDTH = 32 };

/* A tied Llama of one layer, with zeros for weights. */
static void write_model(void) {
    static const char *const matrices[] = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"};
    static const char *const vectors[] = {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"};
    static const char zeros[WIDTH * WIDTH * 4];
    puna_buf header = {0}, data = {0}, file = {0};
    for (size_t i = 0; i <= PUNA_COUNT(matrices) + PUNA_COUNT(vectors); i++) {
        const bool is_vector = i > PUNA_COUNT(matrices);
        if (i == 0)
            puna_buf_add_text(&header, "{\"embed_tokens");
        else if (is_vector)
            puna_buf_printf(&header, ",\"%s", vectors[i - 1 - PUNA_COUNT(matrices)]);
        else
            puna_buf_printf(&header, ",\"layers.0.%s.%s", i <= 4 ? "self_attn" : "mlp", matrices[i - 1]);
        const size_t start = data.length;
        puna_buf_add(&data, zeros, sizeof zeros / (is_vector ? WIDTH : 1));
        puna_buf_printf(&header, ".weight\":{\"dtype\":\"F32\",\"shape\":[%s],\"data_offsets\":[%zu,%zu]}",
                        is_vector ? "32" : "32,32", start, data.length);
    }
    puna_buf_add_text(&header, "}");
    puna_buf_add(&file, &(uint64_t){header.length}, sizeof(uint64_t));
    puna_buf_add(&file, header.data, header.length);
    puna_buf_add(&file, data.data, data.length);
    assert_int_equal(puna_disk_save("shard.safetensors", puna_buf_str(&file), NULL), PUNA_OK);
    puna_buf_free(&header);
    puna_buf_free(&data);
    puna_buf_free(&file);

    test_write_text("model.safetensors.index.json", "{\"weight_map\": {\"norm.weight\": \"shard.safetensors\"}}");
    test_write_text("generation_config.json", "{\"top_k\": 5}");
    test_write_text("config.json",
                    "{\"model_type\": \"mistral\", \"hidden_size\": 32, \"intermediate_size\": 32, \"vocab_size\": 32,"
                    "\"num_hidden_layers\": 1, \"num_attention_heads\": 2, \"tie_word_embeddings\": true,"
                    "\"rope_scaling\": {\"rope_type\": \"llama3\", \"factor\": 8, \"low_freq_factor\": 1,"
                    "\"high_freq_factor\": 4}}");
}

static puna_status load_and_read(void *user) {
    (void)user;
    puna_network *network;
    PUNA_TRY(puna_network_open(".", NULL, &network, NULL));
    assert_int_equal(network->parameters, 8 * WIDTH * WIDTH + 3 * WIDTH + 8); /* and a divisor for each frequency */
    const puna_tensor *table = network->graph.ops[0].embed.table;
    float row[WIDTH];
    const puna_status status = table->read(table, (puna_slice){.rows = 1, .cols = WIDTH}, row, NULL);
    puna_network_close(network);
    return status;
}

TEST(any_allocation_may_fail) {
    write_model();
    test_each_allocation_failing(load_and_read, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, test_enter_scratch, test_leave_scratch);
}
