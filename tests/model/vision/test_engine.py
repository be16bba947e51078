"""Images among the engine's other business: the cache, chunks, other streams, drafts, and bad pairs of files."""

import json
import re

import gguf
import numpy as np
import pytest
from model.measure import GPU_TOLERANCE, row_errors
from model.vision.towers import MARKER, TEXT, TOWERS, picture, pictures_of, request, rewritten, weights_of, write_tower

# Positions of three axes with deep embeddings; whole images in windows; a recurrent state; several spans to an item.
KINDS = ["qwen3vl", "gemma3", "qwen3.5", "mistral3"]


def files_of(name):
    return pictures_of(TOWERS[name].pictures)


def assert_same(got, want):
    assert got["tokens"] == want["tokens"] and got["logits"].keys() == want["logits"].keys()
    assert all(np.array_equal(got["logits"][at], want["logits"][at]) for at in want["logits"])


def last_row(got):
    return got["logits"][max(got["logits"])]


@pytest.mark.parametrize("name", KINDS)
def test_a_follow_up_encodes_nothing_and_has_the_same_bits(name, see, tower_folder):
    more = request(files_of(name), TEXT + "gggg And now?")
    [[first], [again], [fresh]] = see(tower_folder(name), [[request(files_of(name))], [more], [more | {"fresh": True}]])
    assert first["encoded"] == again["encoded"] == fresh["encoded"] == 2
    assert again["cached"] >= first["prompt_tokens"] - 20 and fresh["cached"] == 0
    assert_same(again, fresh)


@pytest.mark.parametrize("name", KINDS)
def test_another_image_of_the_same_size_misses_the_cache(name, see, tower_folder):
    size = TOWERS[name].pictures[0]
    one, other = (request([picture(*size, seed)], f"Look: {MARKER} Well?") for seed in (0, 5))
    [[first], [second], [fresh]] = see(tower_folder(name), [[one], [other], [other | {"fresh": True}]])
    assert second["encoded"] == 2 and second["cached"] <= len("Look: \n\n") + 1
    assert not np.allclose(last_row(first), last_row(second), atol=0.01)
    assert_same(second, fresh)


def test_the_same_image_in_another_place_is_encoded_once(see, tower_folder):
    file = files_of("qwen3vl")[0]
    rounds = [[request([file, file]), request([file], f"Other words {MARKER}")]]
    [[twice, once]] = see(tower_folder("qwen3vl"), rounds)
    assert twice["encoded"] == once["encoded"] == 1
    assert_same(once, see(tower_folder("qwen3vl"), [rounds[0][1:]])[0][0])


@pytest.mark.parametrize("name", [*KINDS, "qwen2.5vl", "gemma4"])
def test_chunks_threads_and_company_change_no_bit(name, see, tower_folder):
    asked = request(files_of(name))
    [[alone]] = see(tower_folder(name), [[asked]])
    company = [request([], "Hello", new_tokens=60), asked, request(files_of(name)[::-1]), request([], "Bye" * 30)]
    for settings in ({"chunk": 7}, {"threads": 9}):  # with so many threads, slices are longer
        assert_same(see(tower_folder(name), [company], **settings)[0][1], alone)


@pytest.mark.parametrize("name", ["qwen3vl", "gemma3"])
def test_a_request_that_is_paused_goes_on_the_same(name, see, tower_folder):
    """The context is too small for all of them at once."""
    requests = [
        request(files_of(name)[::step], f"{i}{TEXT}", new_tokens=150) for i, step in enumerate((1, -1, 1, -1) * 2)
    ]
    [crowded], alone = (
        see(tower_folder(name), [requests], context=330),
        see(tower_folder(name), [[r] for r in requests]),
    )
    for got, [want] in zip(crowded, alone, strict=True):
        assert_same(got, want)


def test_other_streams_go_on_during_encoding(see, tower_folder):
    """The first image has 4 layers of 468 patches, which makes at least 8 slices."""
    streams = [request([], "Before", new_tokens=60), request(files_of("qwen3vl")), request([], "After", new_tokens=60)]
    [[before, _, after]] = see(tower_folder("qwen3vl"), [streams], chunk=16)
    assert before["encoded_by_token"].count(0) >= 8 and after["encoded_by_token"].count(0) >= 7


def test_a_request_can_be_cancelled_during_encoding(see, tower_folder):
    asked = request(files_of("qwen3vl"))
    [[cancelled], [later]] = see(tower_folder("qwen3vl"), [[asked | {"cancel": True}], [asked]], chunk=16)
    assert cancelled["tokens"] == [] and cancelled["encoded"] == 0
    assert_same(later, see(tower_folder("qwen3vl"), [[asked]])[0][0])


@pytest.mark.parametrize("drafts", ["ngrams", "draft"])
def test_drafts_and_penalties_pass_over_images(drafts, see, tower_folder):
    """The reply repeats what comes before an image, so that an n-gram would go on into it."""
    folder, start = tower_folder("qwen3vl"), 260
    asked = [
        request(files_of("qwen3vl"), f"{'<|vision_start|>' * 3}{MARKER}{MARKER}", forced=start, new_tokens=30),
        request(files_of("qwen3vl"), forced=0, penalty=1, new_tokens=30),
    ]
    [plain], [drafted] = (see(folder, [asked], **job) for job in ({}, {drafts: drafts == "ngrams" or folder}))
    assert drafts == "draft" or drafted[0]["drafted"] > 0  # a model so large only follows
    for got, want in zip(drafted, plain, strict=True):
        assert_same(got, want)


def test_a_predictor_layer_follows_past_images(see, tmp_path):
    """Its weights make it guess the token that it is given, which is right while one is forced."""
    last, weights = "model.language_model.layers.2.", dict(weights_of("qwen3.5"))
    weights |= {key.replace(last, "mtp.layers.0."): 0 * weights[key] for key in weights if key.startswith(last)}
    norms = ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
    weights |= {f"mtp.{name}.weight": np.zeros(64, "f4") for name in norms}
    weights["mtp.fc.weight"] = np.eye(64, 128, dtype="f4")
    weights["lm_head.weight"] = weights["model.language_model.embed_tokens.weight"]
    folder = write_tower(tmp_path, TOWERS["qwen3.5"], weights)
    rounds = [[request(files_of("qwen3.5"), new_tokens=30)]]
    [[plain]], [[drafted]] = see(folder, rounds), see(folder, rounds, predictor=True, least_draft=1)
    assert drafted["drafted"] > 0
    assert_same(drafted, plain)


@pytest.mark.parametrize("by_tensor", [False, True])
@pytest.mark.parametrize("name", ["qwen3vl", "gemma4-small"])
def test_a_split_model_sees_the_same(name, by_tensor, see, tower_folder):
    rounds = [[request(files_of(name))]]
    [[whole]], [[split]] = (
        see(tower_folder(name), rounds),
        see(tower_folder(name), rounds, device="CPU,CPU", tensor=by_tensor),
    )
    assert row_errors(last_row(split)[None], last_row(whole)[None]) < 0.002


@pytest.mark.parametrize("on_host", [False, True])
def test_the_encoder_may_stay_off_the_gpu(device, is_gpu, on_host, see, tower_folder):
    if not is_gpu:
        pytest.skip("needs a GPU")
    rounds = [[request([], "Hello", new_tokens=40), request(files_of("qwen3vl"))]]
    [[_, want]], [[_, got]] = (
        see(tower_folder("qwen3vl"), rounds),
        see(tower_folder("qwen3vl"), rounds, device=device, encoders_on_host=on_host),
    )
    assert row_errors(last_row(got)[None], last_row(want)[None]) < GPU_TOLERANCE


def test_flags_bound_the_tokens_of_an_image(see, tower_folder):
    rounds = [[request([picture(side, side)], MARKER) for side in (16, 400)]]
    for limits, want in (({}, [4, 121]), ({"min_tokens": 9, "max_tokens": 400}, [9, 400])):
        assert [got["prompt_tokens"] - 2 for got in see(tower_folder("qwen3vl"), rounds, **limits)[0]] == want


def test_memory_is_counted_and_linear_in_patches(puna, tower_folder):
    def scratch(*flags):
        report = puna("fit", "-m", tower_folder("qwen3vl"), "-dev", "none", "-t", 1, *flags)
        size, unit = re.search(r"scratch ([\d.]+) (\w)iB", report.out + report.err).groups()
        return float(size) * {"K": 2**-10, "M": 1, "G": 2**10}[unit]

    small, middle, large = (scratch("--image-max-tokens", tokens) for tokens in (20000, 40000, 60000))
    assert scratch("--no-mmproj") < small < middle and large - middle == pytest.approx(middle - small, rel=0.05)


# ---- Refusals ----


@pytest.fixture
def refused(tool):
    def run(model, mmproj, asked=None, **job):
        job |= {"model": model, "mmproj": mmproj, "device": "none", "rounds": [[asked]] if asked else []}
        done = tool("media_logits")(input=json.dumps(job, default=str).encode(), check=False)
        assert done.returncode == 1, done.err
        return done.err.splitlines()[-1]

    return run


@pytest.mark.parametrize(
    ("model", "projector", "reason"),
    [
        ("gemma3", "qwen2vl", "its type is 'qwen2vl_merger', and the model is a 'gemma3'"),
        ("qwen2vl", "llava", "its type is 'mlp', and the model is a 'qwen2vl'"),
        ("qwen3.5", "qwen3vl", "it feeds 2 of the model's layers, where the model expects 0"),
    ],
)
def test_the_projector_of_another_model(model, projector, reason, refused, tower_pair):
    message = refused(tower_pair(model)[0], tower_pair(projector)[1])
    assert f"{tower_pair(projector)[1]} is the projector of another model: {reason}; take" in message


def test_the_projector_of_another_size(refused, tower_pair, folder_of):
    assert "its embeddings are 64 wide, and the model's 128" in refused(folder_of("llama"), tower_pair("llava")[1])


def test_files_in_each_others_places(refused, tower_pair):
    model, mmproj = tower_pair("llava")
    assert f"{model}: this is not a projector; name the model's mmproj file" in refused(model, model)
    assert "this is a model's mmproj file; name the model itself" in refused(mmproj, None)


def test_bad_requests_and_limits(refused, tower_folder):
    folder, asked = tower_folder("qwen3vl"), request(files_of("qwen3vl")[:1], MARKER)
    assert "cut within an image" in refused(folder, "auto", asked | {"cut": 3})
    assert "the prompt has 119 tokens, but the context holds 100" in refused(folder, "auto", asked, context=100)
    assert "--image-min-tokens" in refused(folder, "auto", min_tokens=9, max_tokens=8)
    assert "at most 65536 tokens; lower --image-max-tokens" in refused(folder, "auto", max_tokens=2**31 - 1)


def test_a_folder_whose_encoder_is_unusable_still_reads_text(tool, puna, tmp_path):
    tower = TOWERS["llava"]
    folder = write_tower(
        tmp_path, tower, weights_of("llava"), tower.config | {"vision_feature_select_strategy": "full"}
    )
    job = {"model": str(folder), "mmproj": "auto", "device": "none", "rounds": [[request([], "Hello")]]}
    done = tool("media_logits")(input=json.dumps(job).encode())
    assert "warning: going on without an encoder" in done.err and "vision_feature_select_strategy" in done.err
    assert len(json.loads(done.out)[0][0]["tokens"]) == 4
    assert "writing no projector" in puna("convert", folder, tmp_path / "m.gguf").err
    assert puna("convert", folder, tmp_path / "p.gguf", "--mmproj", check=False).returncode == 1


# ---- Files ----


def test_an_early_projector_file(see, tower_pair, tmp_path):
    """It has no type, wrong sizes in its keys, and two names the wrong way round."""

    def edit(keys, tensors):
        for key in ("projector_type", "vision.feature_layer", "gelu_is_exact"):
            del keys[f"clip.{key}"]
        keys |= {"clip.vision.projection_dim": 768, "clip.vision.feed_forward_length": 3584}
        for name in [name for name in tensors if "ffn_up" in name]:
            other = name.replace("ffn_up", "ffn_down")
            tensors[name], tensors[other] = tensors[other], tensors[name]

    (model, mmproj), rounds = tower_pair("llava"), [[request(files_of("llava")[:1], MARKER)]]
    early = rewritten(mmproj, tmp_path / "early.gguf", edit)
    assert_same(see(model, rounds, mmproj=early)[0][0], see(model, rounds, mmproj=mmproj)[0][0])


def test_a_projector_with_an_unknown_half_keeps_the_other(tool, see, tower_pair, tmp_path):
    """As Gemma 4's small models are published."""

    def edit(keys, tensors):
        keys["clip.vision.projector_type"] = keys.pop("clip.projector_type")
        keys |= {"clip.has_audio_encoder": True, "clip.audio.projector_type": "gemma4a"}
        tensors |= {name: np.ones((4, 4), "f4") for name in ("a.blk.0.ffn_up.weight", "mm.a.input_projection.weight")}

    (model, mmproj), rounds = tower_pair("gemma4-small"), [[request(files_of("gemma4-small"))]]
    job = {
        "model": model,
        "mmproj": rewritten(mmproj, tmp_path / "both.gguf", edit),
        "device": "none",
        "rounds": rounds,
    }
    done = tool("media_logits")(input=json.dumps(job, default=str).encode())
    assert "going on without an encoder" in done.err and "the sound encoder 'gemma4a' is not implemented" in done.err
    [[got]], [[want]] = json.loads(done.out), see(model, rounds, mmproj=mmproj)
    assert np.array_equal(np.float32(got["logits"][str(max(want["logits"]))]), last_row(want))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"clip.projector_type": "minicpmv"}, "the image encoder 'minicpmv' is not implemented"),
        ({"clip.vision.block_count": 5}, "is_deepstack_layers' has 4 items for 5 layers"),
        ({"clip.vision.patch_size": 3}, "tensor 'v.patch_embd.weight' is"),
        ({"clip.vision.attention.head_count": 16}, "16 heads of size 3"),
        ({"clip.vision.image_std": [0.0, 1.0, 1.0]}, "image_std' must hold a number for each colour"),
        ({"clip.has_vision_encoder": False}, "has no encoder"),
    ],
)
def test_a_damaged_projector(changes, words, refused, tower_pair, tmp_path):
    model, mmproj = tower_pair("qwen3vl")
    damaged = rewritten(mmproj, tmp_path / "damaged.gguf", lambda keys, _: keys.update(changes))
    message = refused(model, damaged)
    assert str(damaged) in message and words in message


def test_convert_writes_either_file_or_both(puna, see, tower_folder, tower_pair, tmp_path):
    folder = tower_folder("mistral3")
    puna("convert", folder, tmp_path / "text.gguf", "--no-mmproj")
    puna("convert", folder, tmp_path / "small.gguf", "--mmproj", "--outtype", "q8_0")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["small.gguf", "text.gguf"]
    types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(tmp_path / "small.gguf").tensors}
    assert [types[f"v.{stem}.weight"] for stem in ("patch_embd", "blk.0.ffn_up", "blk.0.ffn_down")] == [
        "F32",
        "Q8_0",
        "F16",
    ]
    rounds = [[request(files_of("mistral3"))]]
    [[got]], [[want]] = (
        see(tmp_path / "text.gguf", rounds, mmproj=file)
        for file in (tmp_path / "small.gguf", tower_pair("mistral3")[1])
    )
    assert 0 < row_errors(last_row(got)[None], last_row(want)[None]) < 0.03
