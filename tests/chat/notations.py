"""Small templates, one for each way of writing calls. Their markers are invented, so nothing can know them by heart."""

FRAME = """\
{%- if tools %}<|turn|>tools {{ tools | tojson }}<|done|>{% endif %}
{%- for m in messages %}
{{- '<|turn|>' + m.role + '\\n' }}
{%- if m.reasoning_content %}<muse>{{ m.reasoning_content }}</muse>{{ '\\n' }}{% endif %}
{{- m.content }}
{%- if m.tool_calls %}CALLS{% endif %}
{{- '<|done|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|turn|>assistant\\n' }}
{%- if thinking is true %}<muse>{% elif thinking is false %}<muse></muse>{% endif %}
{%- endif %}"""

NAME, ARGUMENTS, COMMA = "{{ f.name }}", "{{ f.arguments | tojson }}", "{{ ', ' if not loop.last }}"
RAW = "{{ v if v is string else v | tojson }}"


def each(*parts):
    return "{% for c in m.tool_calls %}{% set f = c.function %}" + "".join(parts) + "{% endfor %}"


def pairs(*parts):
    return "{% for k, v in f.arguments | items %}" + "".join(parts) + "{% endfor %}"


CALLS = {
    "object": each('<act>{"tool": "', NAME, '", "input": ', ARGUMENTS, ', "ref": "{{ c.id }}"}</act>'),
    "list": "[ACTS][" + each('{"', NAME, '": ', ARGUMENTS, "}", COMMA) + "]",
    "wrapped": each("<act>{{ c | tojson }}</act>"),
    "named": "<acts>" + each("<act n={{ loop.index }} to=", NAME, ">", ARGUMENTS, "</act>") + "</acts>",
    "tagged": each("<do:", NAME, ">", pairs("<{{ k }}>", RAW, "</{{ k }}>"), "</do:", NAME, ">"),
    "lines": each("<act ", NAME, ">\n", pairs("<set {{ k }}>\n", RAW, "\n</set>\n"), "</act>\n"),
    "python": "<py>" + each(NAME, "(", pairs("{{ k }}={{ v | tojson }}", COMMA), ")", COMMA) + "</py>",
}
TEMPLATES = {name: FRAME.replace("CALLS", calls) for name, calls in CALLS.items()}

PLAIN = (
    "{% for m in messages %}{% if m.role != loop.cycle('user', 'assistant') %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}<|turn|>{{ m.role }}\n{{ m.content + '<|done|>' }}"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)

HARMONY = (
    "{% if tools %}<|start|>developer<|message|>{{ tools | tojson }}<|end|>{% endif %}"
    "{% for m in messages %}{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}"
    "<|start|>assistant to=functions." + NAME + "<|channel|>commentary json<|message|>" + ARGUMENTS + "<|call|>"
    "{% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)


def tool(name, properties=None, required=(), **more):
    parameters = {"type": "object", "properties": properties or {}, "required": list(required), **more}
    return {"type": "function", "function": {"name": name, "description": "Does it.", "parameters": parameters}}


def typed(name, **more):
    return {"type": name, "description": "A value.", **more}


def call(name, arguments, id="abc123XYZ"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


QUESTION = {"role": "user", "content": "What now?"}
PLACE = typed("object", properties={"lat": typed("number"), "tags": typed("array", items=typed("string"))})
TOOLS = [
    tool("weather", {"city": typed("string"), "unit": typed("string", enum=["celsius", "kelvin"])}, ["city"]),
    tool(
        "weather_log",
        {
            "text": typed("string"),
            "days": typed("integer", minimum=1),
            "price": typed("number"),
            "sure": typed("boolean"),
            "stops": typed("array", items=typed("string")),
            "place": {**PLACE, "additionalProperties": typed("number")},
        },
        ["text", "days"],
    ),
    tool("ping"),
]
