/* Loading survives the failure of any one allocation. */
#include "base/disk.h"
#include "model/network.h"
#include "support/scratch.h"
#include "support/test.h"

enum { WIDTH = 32 };

/* Zeros: a vector for each norm, and otherwise a square. NULL ends the names. */
static void write_tensors(const char *path, const char *const *names) {
    static const char zeros[WIDTH * WIDTH * 4];
    puna_buf header = {0}, data = {0}, file = {0};
    for (; *names; names++) {
        const bool is_vector = strstr(*names, "norm");
        const size_t start = data.length;
        puna_buf_add(&data, zeros, sizeof zeros / (is_vector ? WIDTH : 1));
        puna_buf_printf(&header, "%s\"%s\":{\"dtype\":\"F32\",\"shape\":[%s],\"data_offsets\":[%zu,%zu]}",
                        start ? "," : "{", *names, is_vector ? "32" : "32,32", start, data.length);
    }
    puna_buf_add_text(&header, "}");
    puna_buf_add(&file, &(uint64_t){header.length}, sizeof(uint64_t));
    puna_buf_add(&file, header.data, header.length);
    puna_buf_add(&file, data.data, data.length);
    assert_int_equal(puna_disk_save(path, puna_buf_str(&file), NULL), PUNA_OK);
    puna_buf_free(&header);
    puna_buf_free(&data);
    puna_buf_free(&file);
}

/* A tied Llama of one layer. */
static void write_model(void) {
    static const char *const names[] = {"embed_tokens.weight",
                                        "norm.weight",
                                        "layers.0.input_layernorm.weight",
                                        "layers.0.post_attention_layernorm.weight",
                                        "layers.0.self_attn.q_proj.weight",
                                        "layers.0.self_attn.k_proj.weight",
                                        "layers.0.self_attn.v_proj.weight",
                                        "layers.0.self_attn.o_proj.weight",
                                        "layers.0.mlp.gate_proj.weight",
                                        "layers.0.mlp.up_proj.weight",
                                        "layers.0.mlp.down_proj.weight",
                                        NULL};
    write_tensors("shard.safetensors", names);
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

static puna_status load_adapted(void *user) {
    (void)user;
    puna_network *network;
    const puna_network_options options = {.adapters = (puna_adapter[]){{".", 1}}, .n_adapters = 1};
    PUNA_TRY(puna_network_open(".", &options, &network, NULL));
    /* The ranks for the embeddings, the queries and the up matrix, whose factors differ. */
    assert_int_equal(network->graph.shapes[network->graph.adapter_scales].width, 3 * WIDTH);
    puna_network_close(network);
    return PUNA_OK;
}

TEST(so_may_any_for_an_adapter) {
    static const char *const names[] = {"embed_tokens.lora_embedding_A",
                                        "embed_tokens.lora_embedding_B",
                                        "layers.0.self_attn.q_proj.lora_A.weight",
                                        "layers.0.self_attn.q_proj.lora_B.weight",
                                        "layers.0.mlp.up_proj.lora_A.weight",
                                        "layers.0.mlp.up_proj.lora_B.weight",
                                        NULL};
    write_model();
    write_tensors("adapter_model.safetensors", names);
    test_write_text("adapter_config.json", "{\"alpha_pattern\": {\"up_proj\": 3}}");
    test_each_allocation_failing(load_adapted, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail),
                                       cmocka_unit_test(so_may_any_for_an_adapter)};
    return cmocka_run_group_tests(tests, test_enter_scratch, test_leave_scratch);
}
