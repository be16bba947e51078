"""The language, against the jinja2 package as transformers sets it up."""

import json
import random
from datetime import datetime

import jinja2
import pytest
from jinja2.sandbox import SandboxedEnvironment

pytestmark = pytest.mark.filterwarnings("ignore:invalid escape sequence")

VARIABLES = {
    "s": '  Hello, wörld! ǅ ß İ\tit\'s "x"\n<b>&amp;</b> 東京 🌅 ',
    "w": "the well-known quick-brown fox--jumps over a supercalifragilistic-word  dog.\n\nSecond   paragraph here",
    "u": "see http://example.org/a_(b), (www.example.com). Mail me@example.org or <example.net> x.y",
    "n": 7,
    "f": 2.675,
    "xs": [3, 1, 2, 1],
    "ws": ["b", "A", "c", "a"],
    "d": {"b": 1, "a": [1.0, None, True], "C": {"x": "é\n"}},
    "people": [{"name": "Ann", "age": 30}, {"name": "bob", "age": 25, "pet": "cat"}, {"name": "Cy", "age": 30}],
    "tree": [{"v": 1, "kids": [{"v": 2, "kids": []}]}, {"v": 3}],
    "nil": None,
}

STATEMENTS = [
    "{% macro m(xs) %}{% for x in xs %}[{{ caller(x) }}]{% endfor %}{% endmacro %}"
    "{% call(v) m([1, 2]) %}{{ v * 2 }}{% endcall %}",
    "{% macro m(a, b=a + 1) %}{{ a }}{{ b }}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1) }}{{ m(1, 2, 3, z=4) }}",
    "{% macro m(a) %}{{ a }}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(k) %}{{ k }}{% if k %}{{ m(k - 1) }}{% endif %}{% endmacro %}"
    "{{ m(3) }}{{ m(*[1]) }}{{ m(**{'k': 2}) }}",
    "{% macro m() %}{{ caller is defined }}{{ late }}{% endmacro %}{% set late = 1 %}{{ m() }}",
    "{% filter upper | replace('A', '4') %}a{{ n }}b{% endfilter %}",
    "{% set x | trim %} a {{ n }} {% endset %}[{{ x }}]",
    "{% set a, (b, c) = 1, (2, 3) %}{{ a }}{{ b }}{{ c }}",
    "{% set a, b = xs %}",
    "{% for x in xs %}{% if x == 1 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for x in xs if x > 5 %}a{% else %}c{% endfor %}",
    "{% for x in xs if x > 1 %}{{ loop.index }}/{{ loop.length }}{{ loop.revindex }}{{ loop.last }}{% endfor %}",
    "{% for x in xs %}{{ loop.previtem }}<{{ loop.nextitem }}"
    "{{ loop.cycle('a', 'b') }}{{ loop.changed(x) }}{% endfor %}",
    "{% for t in tree recursive %}{{ t.v }}@{{ loop.depth }}({{ loop(t.kids) }}){% endfor %}",
    "{% set x = 1 %}{% for i in xs %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}",
    "{% set ns = namespace(t='') %}{% for i in xs %}{% set ns.t = ns.t ~ i %}{% endfor %}{{ ns.t }}",
    "{% set d.x = 1 %}",
    "{% with a = 1, b = n %}{{ a }}{{ b }}{% endwith %}{{ a }}",
    "{% raw %}{{ n }}{% if %}{% endraw %} {#- gone -#} x",
    "  {% if n %}\n  a\n  {% endif %}\n  {%+ if n +%}\nb {{- ' c ' -}} \n{% endif %}\r\nend\n",
    "{% block b %}x{{ n }}{% endblock %}{% print n %}",
    "{% if false %}{{ n | nonesuch }}{% endif %}ok",
    "{{ n | nonesuch }}",
    "{% set j = joiner('|') %}{% set c = cycler(1, 2) %}{% for x in xs %}{{ j() }}{{ c.next() }}{% endfor %}",
    "{% set l = [1] %}{% set _ = l.append(2) %}{{ l.pop(0) }}{{ l.extend(xs) }}{{ l.sort() }}"
    "{{ l.insert(1, 9) }}{{ l }}",
    "{% set e = {'a': 1} %}{{ e.update(b=2) }}{{ e.setdefault('c', 3) }}{{ e.pop('a') }}{{ e.popitem() }}{{ e }}",
    "{% autoescape true %}<{{ s }}{{ '<' }}{{ s | safe }}{{ s | e }}{{ ws }}{{ '<' ~ (s | safe) }}{% print s %}"
    "{% autoescape false %}{{ s }}{% endautoescape %}{{ nope }}{% endautoescape %}{{ s }}",
    "{% macro a() %}<{{ s }}{% endmacro %}{% autoescape n > 1 %}{% macro b() %}<{{ s }}{{ caller() }}{% endmacro %}"
    "{{ a() }}{% call b() %}<{{ s }}{% endcall %}{% set x %}<{{ s }}{% endset %}{{ x }}"
    "{% filter upper %}<{{ s }}{% endfilter %}{% endautoescape %}",
    "{% autoescape true %}{% for t in tree recursive %}<{{ loop(t.kids) }}>{% endfor %}{% endautoescape %}",
    "{% for %}",
    "{% if n %}",
    "{{ (n }}",
    "{% break %}",
]

EXPRESSIONS = r"""
s.translate({72: 'Jj', 108: none, 111: 233}) ; s.translate(s.maketrans('lo', '1é', ', ')) ; s.maketrans({'é': 1, 2: ''})
s.maketrans('ab', 'c') ; s.maketrans({'ab': 1}) ; s.translate({72: -1}) ; s.translate(n) ; s.translate({72: 1.5})
s.encode() ; s.encode('UTF-8') | length ; s.encode().decode() == s ; s.encode('ascii') ; s.encode('ascii', 'replace')
s.encode('latin-1', errors='ignore').decode('latin-1') ; s.encode()[:11].decode() ; s.encode()[0] ; s.encode().hex()
s.encode()[:-2].decode(errors='replace') ; s.encode()[::-1].decode('utf8', 'replace') ; s.encode('nonesuch')
s.encode().decode('ascii', 'ignore') ; ''.encode() ; "'".encode() ; 'é'.encode() | list ; s.encode() is string
n.bit_length() ; (-n * 9).bit_count() ; f.is_integer() ; (2.0).is_integer() ; f.as_integer_ratio()
n.as_integer_ratio()
n.real ; f.imag ; n.numerator ; n.denominator ; f.denominator is defined ; f.conjugate() ; true.real ; f.bit_length()
(d.keys() - ['a']) | sort ; (ws - d.keys()) | sort ; d.keys() - d ; d.keys() - 'aC' ; d.keys().isdisjoint(ws)
d.keys() - 1
{'a': 1}.keys() < d.keys() ; {'z': 1}.keys() <= d.keys() ; {1: 0, 2: 0}.keys() == {2: 1, 1: 1}.keys()
d.keys().isdisjoint(xs) ; {'b': 1}.items() <= d.items() ; d.keys() >= d.keys()
dict.fromkeys('abca') | list ; d.fromkeys(xs, 0) ; range.fromkeys is defined
1 + 2 * 3 ** 2 ; -n // 2 ; -n % 3 ; n / 2 ; 2 ** -1 ; 7.5 // 2 ; 1e21 ; 1e-7 ; 0.1 + 0.2 ; 1_000 ; 0x1f ; 1 / 0
-2 ** 2 ; 1 < n <= 7 ; n in xs ; 'b' not in d ; not n == 7 ; nil or 'x' ; 0 and 1 ; 'a' if nil
1 if nil else 2 if n else 3 ; s ; [s] ; (1,) ; () ; d ; {1: 2, 1.0: 3} ; 'a' 'b' ~ 1 ~ nil ; '\x41\u00e9\n\\\q'
"it's" * 2 ; [0] * 2 + xs ; 'a' + 1 ; s[3] ; s[-2] ; s[3:9] ; s[::-1] ; xs[1:] ; xs[::2] ; xs[9] ; xs.0 ; d.a[0]
d['items'] is callable ; nope ; nope.x ; nil.x ; s.split() ; s.split('l', 1) ; s.rsplit(None, 2)
s.splitlines(true) ; s.partition(',') ; s.rpartition('z') ; s.strip(' H') ; s.title() ; s.upper() ; s.lower()
s.swapcase() ; s.casefold() ; s.capitalize() ; s.expandtabs(4) ; s.replace('', '-', 3) ; s.find('ö')
s.rfind('l', 0, 6) ; s.index('zz') ; s.count('l') ; s.startswith(('x', '  H')) ; s.endswith('o', 0, 7)
'ab'.center(7, '*') ; 'ab'.rjust(4) ; '-5'.zfill(4) ; '-'.join(ws) ; 'ab'.removeprefix('a') ; '12'.isdigit()
'Ab'.istitle() ; '{a!r} {0:>5} {1:08.3f} {2:,}'.format(1, f, 10 ** 6, a='x')
'{0[a][0]} {{}} {1:#x} {2:.1%}'.format(d, 255, 0.256) ; '{1:>5} {0:+.2e} {2:^7}|'.format(f, 'a', n)
'%s %5.1f %03d %r %x %%' % ('a', f, n, 'b', 255) ; '%(b)s' % d ; '%d' % 'a' ; d.get('z', 1) ; d.keys() | list
d.items() ; d.values() | first ; xs.index(2) ; xs.count(1) ; dict(z=1, **d) ; range(1, 9, 3) | list ; -3 | abs
d | attr('b') ; xs | batch(3, 0) | list ; s | capitalize ; 'a' | center(4) ; nope | default('x') ; '' | d('y', true)
d | dictsort ; d | dictsort(true, reverse=true) ; s | e ; s | e | forceescape ; 123456 | filesizeformat ; xs | first
xs | last ; '1.5x' | float ; '42' | int ; '0x1f' | int(0, 16) ; f | int ; '%s-%s' | format(1, 2)
people | groupby('age') ; w | indent(2, true) ; d | items | list ; people | join(', ', 'name') ; s | length
'ab' | list ; people | map(attribute='pet', default='-') | list ; ws | map('upper') | join ; ws | max
people | min(attribute='age') ; xs | reject('odd') | list ; xs | select('>', 1) | list
people | selectattr('pet') | list ; people | rejectattr('age', 'eq', 30) | list ; s | replace('l', 'L', 2)
xs | reverse | list ; f | round(2) ; 2.5 | round ; f | round(1, 'ceil') ; '<' | safe + '<' ; xs | slice(3) | list
ws | sort ; ws | sort(true, true) ; people | sort(attribute='age,name', reverse=true) ; d | string ; xs | sum
people | sum('age', 1) ; s | title ; s | trim ; w | truncate(20) ; w | truncate(20, true, '…', 0)
ws | unique | list ; w | wordcount ; s | striptags ; '<!-- a --> &#39;&lt;' | striptags ; s | urlencode
{'a b': 'c/d', 'e': 1} | urlencode ; {'a': '<', 'b': nil, 'c': 1} | xmlattr ; u | urlize
u | urlize(12, true, '_top') ; w | wordwrap ; w | wordwrap(12) ; w | wordwrap(9, false)
w | wordwrap(7, true, '|', false) ; w | wordwrap(1) ; s | wordwrap(5) ; d | pprint ; [people, d, (w,)] | pprint
w | pprint ; {'k': w * 2} | pprint ; d | tojson ; d | tojson(indent=2) ; s | tojson(ensure_ascii=true)
d | tojson(sort_keys=true, separators=(',', ':')) ; [[], {}] | tojson(indent=1)
strftime_now('%d %b %Y %B %A %H:%M:%S %j %-d') ; raise_exception('no')
"""

TESTS = "boolean callable defined escaped false float integer iterable lower mapping none number sequence string"
TESTS += " true undefined upper"
VALUES = ["nope", "nil", "true", "0", "n", "f", "''", "'ab'", "'AB'", "xs", "()", "d"]


@pytest.fixture(scope="module")
def reference():
    """As in transformers, but for a sandbox that lets lists and dicts change."""

    def raise_exception(message):
        raise jinja2.TemplateError(message)

    def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
        return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)

    environment = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    environment.filters["tojson"] = tojson
    environment.globals.update(raise_exception=raise_exception, strftime_now=datetime(2026, 1, 5, 9, 7, 3).strftime)

    def render(source):
        try:
            return environment.from_string(source).render(VARIABLES)
        except Exception:
            return None

    return render


@pytest.fixture
def compare(reference, render_all):
    """With `lenient`, Puna may render what Python refuses."""

    def run(sources, lenient=False):
        results = zip(sources, map(reference, sources), render_all([(s, VARIABLES) for s in sources]), strict=True)
        faults = [
            (s, want, got) for s, want, got in results if got.get("text") != want and not (lenient and want is None)
        ]
        assert not faults

    return run


def test_statements(compare):
    compare(STATEMENTS)


def test_expressions(compare):
    compare([f"{{{{ {item} }}}}" for line in EXPRESSIONS.strip().splitlines() for item in line.split(" ; ")])


def test_tests(compare):
    others = ["odd", "even", "divisibleby 7", "in xs", "sameas n", "ge 3", "ne(7)", "filter", "test"]
    compare([f"{{{{ {v} is {t} }}}}" for t in TESTS.split() for v in VALUES] + [f"{{{{ n is {t} }}}}" for t in others])


def test_random_expressions(compare):
    rng = random.Random(1)
    # No literals: jinja2 folds those as it compiles, by slightly other rules.
    atoms = [
        "nope",
        "nil",
        "(n > 1)",
        "(n - n)",
        "n",
        "(-n)",
        "f",
        "s[:0]",
        "ws[1]",
        "(n ~ '')",
        "s",
        "xs",
        "(n, f)",
        "d",
    ]
    operators = ["+", "-", "*", "/", "//", "~", "==", "!=", "<", ">=", "in", "and", "or"]
    suffixes = ["|length", "|string", "|list", "|int", "|float", "|first", "|trim", "|tojson", "|join(',')", "|abs"]
    suffixes += ["|upper", "|sort", "|default(1)", "|round", "|max", "[0]", "[-1]", "[1:]", "[::-1]", ".a"]

    def expression(depth):
        kind = rng.randrange(4) if depth else 0
        if kind == 0:
            return rng.choice(atoms)
        if kind == 1:
            return f"({expression(depth - 1)} {rng.choice(operators)} {expression(depth - 1)})"
        if kind == 2:
            return f"(({expression(depth - 1)}){rng.choice(suffixes)})"
        return f"[{expression(depth - 1)}, not {expression(depth - 1)}]"

    compare([f"{{{{ {expression(3)} }}}}" for _ in range(1500)], lenient=True)


def test_random_white_space(compare):
    rng = random.Random(2)

    def tag(opener, body, closer, signs):
        space = rng.choice(["", " ", "\n", " \n\t", "\n  ", "x ", "\r\n", "\n\n"])
        return f"{space}{opener}{rng.choice(signs)} {body} {rng.choice(signs)}{closer}"

    def source():
        inner = [tag("{{", "n", "}}", ["", "-"]), tag("{#", "c", "#}", ["", "-", "+"])]
        rng.shuffle(inner)
        first, last = (tag("{%", body, "%}", ["", "", "-", "+"]) for body in ("if n", "endif"))
        return first + "".join(inner) + last + rng.choice(["", "\n", "\n\n", " y"])

    compare([source() for _ in range(400)])
