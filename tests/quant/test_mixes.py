"""The types that `puna quantize` chooses, and what it makes of importance files."""

import struct
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from model.variants import noise
from quant.samples import uneven_importance

from model import llama_cpp

UP, EXPERTS = "blk.0.ffn_up.weight", "blk.0.ffn_up_exps.weight"
SHAPES = {
    "token_embd.weight": (48, 256),
    "position_embd.weight": (8, 256),
    "output_norm.weight": (256,),
    "blk.0.attn_q.weight": (32, 256),
    "blk.0.attn_v.weight": (8, 256),
    "blk.0.ffn_gate_inp.weight": (2, 256),
    "blk.0.ssm_conv1d.weight": (4, 256),
    "blk.0.ssm_a": (4, 256),
    UP: (32, 512),
    EXPERTS: (2, 16, 256),
    "blk.0.ffn_down.weight": (16, 96),
    "blk.0.attn_output.weight": (16, 40),
}
KEPT = [name for name in SHAPES if any(part in name for part in ("position", "norm", "_inp", "ssm"))]
WEIGHTS = {name: (noise(name, shape) + noise(name + "2", shape)) / 30 for name, shape in SHAPES.items()}
# Each expert, and no other matrix, has an importance of its own.
MEANS = {UP: uneven_importance(512)[None], EXPERTS: np.stack([uneven_importance(256, name) for name in "ab"])}


def write_gguf(path, tensors, arch="llama"):
    writer = gguf.GGUFWriter(path, arch)
    for name, values in tensors.items():
        writer.add_tensor(name, values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_importance(path, means, count=512, **more):
    sums = {f"{name}.in_sum2": mean * count for name, mean in means.items()}
    return write_gguf(path, sums | {f"{name}.counts": np.full((len(m), 1), count) for name, m in means.items()} | more)


def old_form(means, calls=4):
    def counted(data, size):
        return struct.pack("<i", len(data) // size) + data

    entries = (
        counted(n.encode(), 1) + struct.pack("<i", calls) + counted((m * calls).tobytes(), 4) for n, m in means.items()
    )
    return struct.pack("<i", len(means)) + b"".join(entries) + struct.pack("<i", calls) + counted(b"text", 1)


def read(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def types(tensors):
    return {name: tensor.tensor_type.name for name, tensor in tensors.items()}


def misses(tensors, name):
    return gguf.dequantize(tensors[name].data, tensors[name].tensor_type) - WEIGHTS[name]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("mixes") / "source.gguf", WEIGHTS)


@pytest.fixture
def quantize(puna, source, tmp_path):
    """Returns the new file's tensors, or with fails=True the message."""

    def run(*args, model=source, fails=False):
        path = tmp_path / f"out{len(list(tmp_path.iterdir()))}.gguf"
        done = puna("quantize", model, path, *args, check=not fails)
        assert path.exists() != fails
        run.path = path
        return done.err if fails else read(path)

    return run


@pytest.mark.parametrize(
    "mix", [t.name.removeprefix("MOSTLY_") for t in gguf.LlamaFileType if "MOSTLY" in t.name and t.name[7:] != "Q1_0"]
)
def test_every_name_gives_a_sound_file(mix, quantize, tmp_path):
    tensors = quantize(mix.lower(), "--imatrix", write_importance(tmp_path / "imatrix.gguf", MEANS))
    assert gguf.GGUFReader(quantize.path).fields["general.file_type"].contents() == gguf.LlamaFileType["MOSTLY_" + mix]
    for name, weights in WEIGHTS.items():
        assert misses(tensors, name).std() <= (0 if name in KEPT else 0.7 * weights.std()), name


def test_plain_mixes_and_fallbacks(quantize):
    assert {name: kind for name, kind in types(quantize("Q4_K", "--pure")).items() if kind not in ("Q4_K", "F32")} == {
        "blk.0.ffn_down.weight": "Q5_0",
        "blk.0.attn_output.weight": "F16",
    }
    chosen = types(quantize("Q4_0"))
    assert (chosen["token_embd.weight"], chosen[UP], chosen[EXPERTS]) == ("Q6_K", "Q4_0", "Q4_0")
    chosen = types(quantize("MXFP4_MOE"))
    assert (chosen["token_embd.weight"], chosen[UP], chosen[EXPERTS]) == ("Q8_0", "Q8_0", "MXFP4")


def test_a_k_mix_holds_no_codewords_and_nothing_coarser_than_its_name(quantize):
    assert {kind for name, kind in types(quantize("Q4_K_M")).items() if SHAPES[name][-1] % 256 == 0} <= {
        "F32",
        "Q4_K",
        "Q5_K",
        "Q6_K",
        "Q8_0",
    }


def test_overrides(quantize):
    rules = ["--tensor-type", r"ffn_up\.=q8_0", "--tensor-type", "FFN_(up|gate)=iq4_xs"]
    chosen = types(quantize("Q3_K_M", *rules, "--output-tensor-type", "q5_1"))
    assert [chosen[n] for n in (UP, EXPERTS, "token_embd.weight", "blk.0.ffn_gate_inp.weight")] == [
        "Q8_0",
        "IQ4_XS",
        "Q5_1",
        "F32",
    ]
    assert types(quantize("Q4_0", "--leave-output-tensor"))["token_embd.weight"] == "F32"
    assert "is not a regular expression" in quantize("Q4_0", "--tensor-type", "ffn_(=q8_0", fails=True)


def test_a_size_is_filled_and_never_passed(quantize):
    errors = []
    for size in (46000, 52000, 60000):
        tensors = quantize("--size", f"{size // 1000}K")
        assert 0.96 * size < quantize.path.stat().st_size <= size
        errors.append(sum(misses(tensors, name).var() for name in SHAPES))
    assert errors == sorted(errors, reverse=True)
    assert "take at least" in quantize("--size", "30K", fails=True)


def test_refusals(quantize):
    assert "puna imatrix" in quantize("IQ2_XS", fails=True)
    quantize("Q8_0")
    rounded = quantize.path
    assert "--allow-requantize" in quantize("Q4_K_M", model=rounded, fails=True)
    assert types(quantize("Q4_0", "--allow-requantize", model=rounded))[UP] == "Q4_0"


def test_each_expert_has_its_importance_in_both_forms_of_file(quantize, tmp_path):
    (tmp_path / "old.dat").write_bytes(old_form(MEANS))
    new, old = (
        quantize("Q4_1", "--imatrix", p)
        for p in (write_importance(tmp_path / "new.gguf", MEANS, 2048), tmp_path / "old.dat")
    )
    plain = quantize("Q4_1")
    for name, means in MEANS.items():
        np.testing.assert_array_equal(new[name].data, old[name].data)
        ours, theirs = ((misses(t, name) ** 2 * means[:, None]).sum(axis=(1, 2)) for t in (new, plain))
        assert (ours < 0.9 * theirs).all()


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K"])
def test_errors_cancel_along_the_directions(kind, quantize, tmp_path):
    directions = noise("directions", (16, 512)) / 5
    diagonal = (directions**2).sum(axis=0) + 0.2
    files = [
        write_importance(tmp_path / "diagonal.gguf", {UP: diagonal[None]}),
        write_importance(
            tmp_path / "whole.gguf", {UP: diagonal[None]}, **{f"{UP}.in_dirs": directions / diagonal**0.5}
        ),
    ]
    errors = [misses(quantize(kind, "--pure", "--imatrix", path), UP) for path in files]
    without, with_them = (((e @ directions.T) ** 2).sum() + 0.2 * (e**2).sum() for e in errors)
    assert with_them < 0.75 * without


def test_the_norm_stands_in_for_importance(quantize, tmp_path):
    gains = np.where(np.arange(256) % 64 == 3, 20, 1)
    model = write_gguf(tmp_path / "gains.gguf", WEIGHTS | {"output_norm.weight": gains})
    errors = misses(quantize("Q4_0", model=model), "token_embd.weight")
    assert errors[:, gains > 1].std() < errors[:, gains == 1].std() / 2


def test_bad_importance_files(quantize, source, tmp_path):
    whole = old_form(MEANS)
    for content, message in [
        (b"", "not an importance file"),
        (whole[:500], "cut short"),
        (b"some text\n" * 9, "not an importance file"),
    ]:
        (tmp_path / "bad.dat").write_bytes(content)
        assert message in quantize("Q4_0", "--imatrix", tmp_path / "bad.dat", fails=True)
    assert "not an importance file" in quantize("Q4_0", "--imatrix", source, fails=True)
    for means, message in [(MEANS[UP][:, :256], "made for another model"), (MEANS[UP] * np.nan, "not finite")]:
        assert message in quantize(
            "Q4_0", "--imatrix", write_importance(tmp_path / "bad.gguf", {UP: means}), fails=True
        )


def test_files_add_up_and_keep_their_strongest_directions(puna, tmp_path):
    inputs = [noise(name, (16, 512)) * np.where(np.arange(16) < 4, 1, 0.05)[:, None] for name in "xy"]
    for index, rows in enumerate(inputs):
        sums = (rows**2).sum(axis=0, keepdims=True)
        write_importance(tmp_path / f"{index}.gguf", {UP: sums / 16}, 16, **{f"{UP}.in_dirs": rows / sums**0.5})
    puna("imatrix", "--in-file", tmp_path / "0.gguf", "--in-file", tmp_path / "1.gguf", "-o", tmp_path / "sum.gguf")
    merged, rows = read(tmp_path / "sum.gguf"), np.concatenate(inputs)
    sums = merged[f"{UP}.in_sum2"].data
    np.testing.assert_allclose(sums.ravel(), (rows**2).sum(axis=0), rtol=1e-5)
    assert merged[f"{UP}.counts"].data.item() == 32
    kept = merged[f"{UP}.in_dirs"].data * sums**0.5
    assert np.linalg.norm(kept.T @ kept - rows.T @ rows) < 0.05 * np.linalg.norm(rows.T @ rows)


@pytest.mark.full
@pytest.mark.parametrize("mix", ["Q4_0", "Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_S", "Q6_K", "IQ4_XS", "IQ3_M"])
def test_sizes_are_llama_quantizes(mix, quantize, tmp_path):
    model = tmp_path / "tiny.gguf"
    subprocess.run(
        [sys.executable, Path(__file__).parents[2] / "bench/synth_model.py", "tiny", "F16", model], check=True
    )
    theirs = llama_cpp.quantize(model, tmp_path / "theirs.gguf", mix)
    quantize(mix, model=model)
    assert 0.93 < quantize.path.stat().st_size / theirs.stat().st_size < 1.01
