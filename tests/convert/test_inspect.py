import gguf
import numpy as np
import pytest
from convert.kit import contents_of, inspected, keys_of, refusal

KEYS = {
    "uint8": 255,
    "int16": -3,
    "uint32": 4_000_000_000,
    "uint64": 2**64 - 1,
    "int64": -(2**63),
    "float32": 0.25,
    "float64": 0.1 + 0.2,
    "bool": True,
    "string": 'a "b"\\\n\x1b é',
}


@pytest.fixture
def odd_file(tmp_path):
    """Of no known architecture, with every kind of key, tensors of one to four dimensions, and its own alignment."""
    writer = gguf.GGUFWriter(tmp_path / "odd.gguf", "odd")
    writer.add_custom_alignment(256)
    for kind, value in KEYS.items():
        getattr(writer, f"add_{kind}")(f"odd.{kind}", value)
    writer.add_array("odd.list", list(range(-2, 9)))
    for rank in range(1, 5):
        writer.add_tensor(f"t{rank}", np.full((5, 4, 3, 2)[:rank], np.nan, np.float16))
    writer.add_tensor("indices", np.arange(6, dtype=np.int32).reshape(3, 2))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return tmp_path / "odd.gguf"


def test_json(puna, odd_file):
    report = inspected(puna, odd_file)
    expected = {key: {"type": types[-1].lower(), "value": value} for key, (types, value) in keys_of(odd_file).items()}
    assert report["metadata"] == expected
    tensors = contents_of(odd_file).items()
    assert report["tensors"] == [{"name": n, "type": t.name, "bytes": len(d), "shape": s} for n, (t, s, d) in tensors]


def test_text(puna, odd_file):
    text = puna("inspect", odd_file).out
    assert "[-2, -1, 0, 1, 2, 3, ... 11 in all]" in text and "[2, 3, 4, 5]" in text and "\x1b" not in text
    assert puna("inspect", odd_file, "--key", "odd.string").out == KEYS["string"] + "\n"


def test_edits_keep_types_and_tensors(puna, odd_file, tmp_path):
    (tmp_path / "chat.jinja").write_text("{{ messages }}\n")
    edits = ["--override-kv", "odd.int16=int:7,odd.float32=int:2,new=int:-1", "--remove-key", "odd.bool"]
    puna("inspect", odd_file, tmp_path / "new.gguf", *edits, "--chat-template-file", tmp_path / "chat.jinja")
    expected = keys_of(odd_file) | {"odd.int16": (["INT16"], 7), "odd.float32": (["FLOAT32"], 2)}
    expected |= {"new": (["INT32"], -1), "tokenizer.chat_template": (["STRING"], "{{ messages }}")}
    del expected["odd.bool"]
    assert keys_of(tmp_path / "new.gguf") == expected
    assert contents_of(tmp_path / "new.gguf") == contents_of(odd_file)


def test_shards_of_a_file_with_its_own_alignment(puna, odd_file, tmp_path):
    puna("split", odd_file, tmp_path / "s", "--split-max-tensors", 2)
    assert contents_of(*tmp_path.glob("s-*")) == contents_of(odd_file)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "name one model"),
        (["--override-kv", "odd.uint8=int:256"], "holds a uint8"),
        (["--override-kv", "odd.bool=str:yes"], "holds a bool"),
        (["--remove-key", "absent"], "no key 'absent'"),
    ],
)
def test_bad_edits(puna, odd_file, tmp_path, args, words):
    assert words in refusal(puna, "inspect", odd_file, tmp_path / "new.gguf", *args)
    assert not (tmp_path / "new.gguf").exists()


def test_an_empty_template_is_refused(puna, model, tmp_path):
    (tmp_path / "t.jinja").touch()
    flags = ["--chat-template-file", tmp_path / "t.jinja"]
    assert "holds no Jinja" in refusal(puna, "inspect", model, tmp_path / "new.gguf", *flags)
