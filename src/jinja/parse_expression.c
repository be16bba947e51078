/* Expressions, by recursive descent: from names and literals up to the loosest operators. */
#include "jinja/parser.h"

j_token puna_j_advance(j_parser *p) {
    const j_token passed = p->token;
    p->token = p->ahead;
    p->ahead = puna_j_lex(&p->lexer);
    return passed;
}

static bool spells(const j_token *token, const char *word) {
    return (token->kind == J_TOKEN_NAME || token->kind == J_TOKEN_SIGN) && token->spelling.data[0] == word[0] &&
           puna_str_is(token->spelling, word);
}

bool puna_j_sees(const j_parser *p, const char *word) { return spells(&p->token, word); }

bool puna_j_accept(j_parser *p, const char *word) {
    if (!puna_j_sees(p, word)) return false;
    puna_j_advance(p);
    return true;
}

static _Noreturn void fail_expecting(j_parser *p, const char *expected, const char *quote) {
    if (p->token.kind == J_TOKEN_END)
        j_syntax_error(p, p->token.at, "expected %s%s%s, but the template ends", quote, expected, quote);
    const j_text found = puna_j_strip(p->vm, j_own(p->token.spelling), NULL, J_RIGHT);
    j_syntax_error(p, p->token.at, "expected %s%s%s, not '%.*s'", quote, expected, quote, PUNA_STR_ARG(found));
}

void puna_j_unexpected(j_parser *p, const char *expected) { fail_expecting(p, expected, ""); }

void puna_j_expect(j_parser *p, const char *word) {
    if (!puna_j_accept(p, word)) fail_expecting(p, word, "'");
}

int32_t puna_j_symbol(j_parser *p, puna_str name) {
    int32_t symbol = puna_map_get(p->symbols, name);
    if (symbol >= 0) return symbol;
    symbol = (int32_t)p->symbols->count;
    if (!puna_map_set(p->symbols, name, symbol)) puna_j_fail_memory(p->vm);
    return symbol;
}

j_expr *puna_j_node(j_parser *p, j_expr_kind kind, j_expr *subject) {
    return J_NEW(p->vm, j_expr, .kind = kind, .at = p->token.at, .subject = subject);
}

static j_expr *constant(j_parser *p, j_value value) {
    j_expr *node = puna_j_node(p, J_EXPR_CONSTANT, NULL);
    node->constant = value;
    return node;
}

/* A node whose constant is the name that comes next. */
static j_expr *named_node(j_parser *p, j_expr_kind kind, j_expr *subject) {
    if (p->token.kind != J_TOKEN_NAME) puna_j_unexpected(p, "a name");
    j_expr *node = puna_j_node(p, kind, subject);
    node->constant = j_string(j_own(puna_j_advance(p).spelling));
    return node;
}

/* A node for the sign or keyword that comes next. */
static j_expr *operator_node(j_parser *p, j_expr_kind kind, j_expr *subject) {
    j_expr *node = puna_j_node(p, kind, subject);
    puna_j_advance(p);
    return node;
}

static j_expr *nested(j_parser *p, j_expr *(*parse)(j_parser *p)) {
    j_enter(p->vm);
    j_expr *node = parse(p);
    j_leave(p->vm);
    return node;
}

j_expr *puna_j_parse_name(j_parser *p) {
    j_expr *node = named_node(p, J_EXPR_NAME, NULL);
    node->symbol = puna_j_symbol(p, j_bytes(node->constant.text));
    if (node->symbol < J_SPECIAL_SYMBOLS) p->uses |= 1u << node->symbol;
    return node;
}

j_expr *puna_j_parse_items(j_parser *p, j_expr *(*parse_item)(j_parser *p), const char *closer) {
    j_expr *items = NULL, **tail = &items;
    while (!puna_j_sees(p, closer)) {
        *tail = parse_item(p);
        while (*tail) tail = &(*tail)->next;
        if (!puna_j_accept(p, ",")) break;
    }
    puna_j_expect(p, closer);
    return items;
}

j_expr *puna_j_parse_tuple(j_parser *p, j_expr *(*parse_item)(j_parser *p)) {
    j_expr *last = parse_item(p);
    if (!puna_j_sees(p, ",")) return last;
    j_expr *tuple = puna_j_node(p, J_EXPR_TUPLE, NULL);
    tuple->items = last;
    while (puna_j_accept(p, ",") && p->token.kind != J_TOKEN_CLOSE && !puna_j_sees(p, ")") && !puna_j_sees(p, "]")) {
        last->next = parse_item(p);
        last = last->next;
    }
    return tuple;
}

static j_expr *parse_entry(j_parser *p) {
    j_expr *key = puna_j_parse_expression(p);
    puna_j_expect(p, ":");
    key->next = puna_j_parse_expression(p);
    return key;
}

/* Neighbouring strings are one. */
static j_expr *parse_strings(j_parser *p) {
    j_expr *node = constant(p, j_none());
    j_text text = j_literal("");
    while (p->token.kind == J_TOKEN_STRING) text = puna_j_concat(p->vm, text, puna_j_advance(p).value.text);
    node->constant = j_string(j_own(j_bytes(text)));
    return node;
}

static j_expr *parse_primary(j_parser *p) {
    if (p->token.kind == J_TOKEN_STRING) return parse_strings(p);
    if (p->token.kind == J_TOKEN_NUMBER) return constant(p, puna_j_advance(p).value);
    if (puna_j_accept(p, "true") || puna_j_accept(p, "True")) return constant(p, j_bool(true));
    if (puna_j_accept(p, "false") || puna_j_accept(p, "False")) return constant(p, j_bool(false));
    if (puna_j_accept(p, "none") || puna_j_accept(p, "None")) return constant(p, j_none());
    if (p->token.kind == J_TOKEN_NAME) return puna_j_parse_name(p);

    j_expr *node;
    if (puna_j_accept(p, "(")) {
        node =
            puna_j_sees(p, ")") ? puna_j_node(p, J_EXPR_TUPLE, NULL) : puna_j_parse_tuple(p, puna_j_parse_expression);
        puna_j_expect(p, ")");
    } else if (puna_j_sees(p, "[")) {
        node = operator_node(p, J_EXPR_LIST, NULL);
        node->items = puna_j_parse_items(p, puna_j_parse_expression, "]");
    } else if (puna_j_sees(p, "{")) {
        node = operator_node(p, J_EXPR_DICT, NULL);
        node->items = puna_j_parse_items(p, parse_entry, "}");
    } else {
        puna_j_unexpected(p, "an expression");
    }
    return node;
}

static j_expr *parse_argument(j_parser *p) {
    j_expr *node;
    if (puna_j_sees(p, "*") || puna_j_sees(p, "**")) {
        node = operator_node(p, puna_j_sees(p, "*") ? J_EXPR_SPREAD : J_EXPR_SPREAD_KEYWORDS, NULL);
    } else if (p->token.kind == J_TOKEN_NAME && spells(&p->ahead, "=")) {
        node = named_node(p, J_EXPR_KEYWORD, NULL);
        puna_j_advance(p);
    } else {
        return puna_j_parse_expression(p);
    }
    node->subject = puna_j_parse_expression(p);
    return node;
}

static j_expr *parse_call(j_parser *p, j_expr *callee) {
    j_expr *node = operator_node(p, J_EXPR_CALL, callee);
    node->at = callee->at;
    node->items = puna_j_parse_items(p, parse_argument, ")");
    return node;
}

static j_expr *parse_bound(j_parser *p) {
    return puna_j_sees(p, ":") || puna_j_sees(p, "]") ? constant(p, j_none()) : puna_j_parse_expression(p);
}

static j_expr *parse_subscript(j_parser *p, j_expr *subject) {
    j_expr *node = operator_node(p, J_EXPR_ITEM, subject);
    j_expr *first = puna_j_sees(p, ":") ? parse_bound(p) : puna_j_parse_tuple(p, puna_j_parse_expression);
    if (puna_j_accept(p, ":")) {
        node->kind = J_EXPR_SLICE;
        node->items = first;
        first->next = parse_bound(p);
        first->next->next = puna_j_accept(p, ":") ? parse_bound(p) : constant(p, j_none());
    } else {
        node->operand = first;
    }
    puna_j_expect(p, "]");
    return node;
}

/* What follows a dot. Unless a method has that name, it means the same as a subscript, which is faster. */
static j_expr *parse_member(j_parser *p, j_expr *subject) {
    const bool is_index = p->token.kind == J_TOKEN_NUMBER;
    if (!is_index && p->token.kind != J_TOKEN_NAME) puna_j_unexpected(p, "a name");
    if (!is_index && puna_j_is_dict_method(p->token.spelling)) return named_node(p, J_EXPR_ATTRIBUTE, subject);
    j_expr *node = puna_j_node(p, J_EXPR_ITEM, subject);
    node->operand = is_index ? parse_primary(p) : named_node(p, J_EXPR_CONSTANT, NULL);
    return node;
}

static j_expr *parse_postfix(j_parser *p, j_expr *node) {
    for (;;) {
        if (puna_j_accept(p, ".")) {
            node = parse_member(p, node);
        } else if (puna_j_sees(p, "[")) {
            node = parse_subscript(p, node);
        } else if (puna_j_sees(p, "(")) {
            node = parse_call(p, node);
        } else {
            return node;
        }
    }
}

j_expr *puna_j_parse_filter(j_parser *p, j_expr *subject) {
    j_expr *node = named_node(p, J_EXPR_FILTER, subject);
    node->builtin = puna_j_find_filter(j_bytes(node->constant.text));
    if (puna_j_accept(p, "(")) node->items = puna_j_parse_items(p, parse_argument, ")");
    return node;
}

/* One argument of a test needs no brackets: `x is divisibleby 3`. */
static bool sees_bare_argument(const j_parser *p) {
    if (p->token.kind == J_TOKEN_NAME)
        return !puna_j_sees(p, "and") && !puna_j_sees(p, "or") && !puna_j_sees(p, "if") && !puna_j_sees(p, "else");
    return p->token.kind == J_TOKEN_STRING || p->token.kind == J_TOKEN_NUMBER || puna_j_sees(p, "[") ||
           puna_j_sees(p, "{");
}

static j_expr *parse_test(j_parser *p, j_expr *subject) {
    const bool negated = puna_j_accept(p, "not");
    j_expr *node = named_node(p, J_EXPR_TEST, subject);
    node->builtin = puna_j_find_test(j_bytes(node->constant.text));
    if (puna_j_accept(p, "(")) {
        node->items = puna_j_parse_items(p, parse_argument, ")");
    } else if (sees_bare_argument(p)) {
        node->items = parse_postfix(p, parse_primary(p));
    }
    return negated ? puna_j_node(p, J_EXPR_NOT, node) : node;
}

static j_expr *parse_signed(j_parser *p) {
    if (!puna_j_sees(p, "-") && !puna_j_sees(p, "+")) return parse_postfix(p, parse_primary(p));
    j_expr *node = operator_node(p, puna_j_sees(p, "-") ? J_EXPR_MINUS : J_EXPR_PLUS, NULL);
    node->subject = nested(p, parse_signed);
    return node;
}

static j_expr *parse_filtered(j_parser *p) {
    j_expr *node = parse_signed(p);
    for (;;) {
        if (puna_j_accept(p, "|")) {
            node = puna_j_parse_filter(p, node);
        } else if (puna_j_accept(p, "is")) {
            node = parse_test(p, node);
        } else if (puna_j_sees(p, "(")) {
            node = parse_call(p, node);
        } else {
            return node;
        }
    }
}

typedef enum { NO_OPERATOR, COMPARISON, SUM, CONCATENATION, PRODUCT, POWER } precedence;

static precedence seen_operator(const j_parser *p, j_operator *op) {
    static const struct {
        const char *sign;
        j_operator op;
        precedence level;
    } operators[] = {
        {"+", J_ADD, SUM},
        {"-", J_SUBTRACT, SUM},
        {"~", J_CONCAT, CONCATENATION},
        {"*", J_MULTIPLY, PRODUCT},
        {"/", J_DIVIDE, PRODUCT},
        {"//", J_FLOOR_DIVIDE, PRODUCT},
        {"%", J_MODULO, PRODUCT},
        {"**", J_POWER, POWER},
        {"==", J_EQUAL, COMPARISON},
        {"!=", J_NOT_EQUAL, COMPARISON},
        {"<", J_LESS, COMPARISON},
        {"<=", J_LESS_EQUAL, COMPARISON},
        {">", J_GREATER, COMPARISON},
        {">=", J_GREATER_EQUAL, COMPARISON},
        {"in", J_IN, COMPARISON},
        {"not", J_NOT_IN, COMPARISON},
    };
    for (size_t i = 0; i < PUNA_COUNT(operators); i++) {
        *op = operators[i].op;
        if (puna_j_sees(p, operators[i].sign)) return operators[i].level;
    }
    return NO_OPERATOR;
}

/* Takes the operators that bind tighter than `outer`. In Jinja even ** groups to the left. */
static j_expr *parse_arithmetic(j_parser *p, precedence outer) {
    j_expr *node = parse_filtered(p);
    j_operator op;
    for (precedence level; (level = seen_operator(p, &op)) > outer;) {
        node = operator_node(p, J_EXPR_BINARY, node);
        node->op = op;
        node->operand = parse_arithmetic(p, level);
    }
    return node;
}

static j_expr *parse_comparison(j_parser *p) {
    j_expr *first = parse_arithmetic(p, COMPARISON);
    j_operator op;
    if (seen_operator(p, &op) != COMPARISON) return first;
    j_expr *node = puna_j_node(p, J_EXPR_COMPARE, first);
    for (j_expr **link = &node->items; seen_operator(p, &op) == COMPARISON; link = &(*link)->next) {
        *link = operator_node(p, J_EXPR_BINARY, NULL);
        if (op == J_NOT_IN) puna_j_expect(p, "in");
        (*link)->op = op;
        (*link)->operand = parse_arithmetic(p, COMPARISON);
    }
    return node;
}

static j_expr *parse_not(j_parser *p) {
    if (!puna_j_sees(p, "not")) return parse_comparison(p);
    j_expr *node = operator_node(p, J_EXPR_NOT, NULL);
    node->subject = nested(p, parse_not);
    return node;
}

static j_expr *parse_logic(j_parser *p, const char *word, j_expr_kind kind, j_expr *(*parse_side)(j_parser *p)) {
    j_expr *node = parse_side(p);
    while (puna_j_sees(p, word)) {
        node = operator_node(p, kind, node);
        node->operand = parse_side(p);
    }
    return node;
}

static j_expr *parse_and(j_parser *p) { return parse_logic(p, "and", J_EXPR_AND, parse_not); }

j_expr *puna_j_parse_or(j_parser *p) { return parse_logic(p, "or", J_EXPR_OR, parse_and); }

static j_expr *parse_conditional(j_parser *p) {
    j_expr *node = puna_j_parse_or(p);
    while (puna_j_sees(p, "if")) {
        node = operator_node(p, J_EXPR_IF, node);
        node->operand = puna_j_parse_or(p);
        node->items = puna_j_accept(p, "else") ? puna_j_parse_expression(p) : constant(p, j_undefined(j_literal("")));
    }
    return node;
}

j_expr *puna_j_parse_expression(j_parser *p) { return nested(p, parse_conditional); }
