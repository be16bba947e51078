#include "grammar/grammar.h"
#include "support/test.h"

static const char schema_text[] =
    "{\"properties\": {\"a\": {\"pattern\": \"(?i)^(?!x)[a-c\\\\s]+$\", \"maxLength\": 9}, \"b\": {\"$ref\": \"#\"},"
    " \"c\": {\"oneOf\": [{\"const\": {\"k\": [1]}}, {\"type\": \"integer\", \"multipleOf\": 3, \"minimum\": 1}]}},"
    " \"patternProperties\": {\"^z\": {\"prefixItems\": [true], \"uniqueItems\": true}},"
    " \"dependentRequired\": {\"b\": [\"a\"]}}";

static puna_status compose_and_match(void *schema) {
    puna_grammar_builder *builder = puna_grammar_begin(NULL, NULL);
    puna_grammar_add_gbnf(builder, puna_str_of("root ::= \"<\" [^>]{1,3} rest value"));
    puna_grammar_add_schema(builder, "value", (puna_schema_source){.schema = schema});
    puna_grammar_add_until(builder, "rest", &(puna_str){">", 1}, 1);
    puna_grammar_add_trigger(builder, puna_str_of("<"));
    puna_grammar *grammar;
    PUNA_TRY(puna_grammar_finish(builder, &grammar, NULL));
    bool accepted;
    const puna_str text = puna_str_of("so <call>{\"a\": \"Ab\", \"b\": {\"c\": {\"k\": [1]}}, \"c\": 12, \"z\": [0]}");
    const puna_status status = puna_grammar_accepts(grammar, text, &accepted, NULL);
    puna_grammar_free(grammar);
    assert_true(accepted || status != PUNA_OK);
    return status;
}

TEST(any_allocation_may_fail) {
    json_t *schema;
    puna_error err;
    assert_ok(puna_json_parse(puna_str_of(schema_text), "schema", &schema, &err));
    test_each_allocation_failing(compose_and_match, schema);
    json_decref(schema);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
