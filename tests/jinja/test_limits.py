"""Errors, limits, and the origin of text."""

import pytest

LIMIT = 6


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a\n  é{{ 1 + }}", "line 2, column 11"),
        ("\n\n{{ x.y.z }}", "line 3, column 6: 'x' is undefined"),
        ("{{ 1 | nonesuch }}", "no filter named 'nonesuch'"),
        ("{% if 1 %}\n{% endfor %}", "line 2, column 4"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
    ],
)
def test_errors_say_where_and_why(render, source, message):
    assert message in render(source)["error"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ " + "(" * 50000, "nested more than 200"),
        ("{% if 1 %}" * 50000, "nested more than 200"),
        ("{{ 1" + " + 1" * 50000 + " }}", "nested more than"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested more than 1000"),
        ("{% set l = [] %}{{ l.append(l) }}{{ l }}", "nested more than 1000"),
        ("{{ range(100001) }}", "at most 100000"),
        ("{{ 2 ** 64 }}", "64 bits"),
        ("{% set s = 'a' * 9999 * 99 %}{% for i in range(99999) %}{{ 'b' in s }}{% endfor %}", "steps"),
        pytest.param("{{ 'a' * 9999 * 9999 * 9999 }}", "512 MiB", marks=pytest.mark.full),
    ],
    ids=lambda value: value[:24],
)
def test_limits(render, source, message):
    result = render(source)
    assert result["status"] == LIMIT and message in result["error"]


def test_a_long_conversation_gathered_in_a_variable_stays_within_the_limits(render):
    source = (
        "{% set ns = namespace(t='') %}{% for m in ms %}{% set ns.t = ns.t + m + ';' %}{% endfor %}{{ ns.t | length }}"
    )
    assert render(source, ms=["x" * 199] * 5000)["text"] == "1000000"


@pytest.mark.parametrize(
    ("expression", "marked"),
    [
        ("'<' + x + '>'", "<___>"),
        ("('< ' ~ x ~ ' >').split()[1:] | join('.')", "___.>"),
        ("('a' + x) | upper | reverse", "___A"),
        ("x.replace('|', '--')", "_--_"),
        ("'[%s]' % x", "[___]"),
        ("'[{}]'.format(x)[1:-1]", "___"),
        ("{'k': x} | tojson", '{"k": "___"}'),
        ("[x]", "['___']"),
        ("d | list | first", "___"),
        ("x | e | striptags | wordwrap", "___"),
        ("m(x)", "(___)"),
    ],
)
def test_input_stays_input(render, expression, marked):
    result = render("{% macro m(v) %}({{ v }}){% endmacro %}{{ " + expression + " }}", x="<|>", d={"key": 1})
    assert "".join("_" if int(o) & 1 else c for c, o in zip(result["text"], result["origins"], strict=True)) == marked
