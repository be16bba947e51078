"""The Vulkan back end from outside. Without a GPU, it runs on Mesa's lavapipe."""

import pytest
from backend.drivers import check

# Software spends most of its time compiling a kernel for each type and size. So every type is decoded, by `embed`, but
# only some go through each kind of product, and attention runs with some sizes.
USUAL_CASES = [
    "embed,select_rows,norm,elementwise,gate,pages,head_matmul,candidates/33,candidates/4096,candidates/50257",
    "matmul/q4_k,matmul/f32,matmul/f16/odd-parts,matmul/mxfp4/huge-weights,matmul/q6_k/1003x32",
    "route/selection,route/8-of-128,route/ties-and-nan,experts/q4_k,experts/mixed/gpt-oss,experts/mixed/128,"
    "experts/mixed/streamed,expert_matmul/f16,layer/llama-q4_k,layer/op-by-op",
    "rope_store/f16,layer-norm-on-q,page-edge,f16/mixed-runs,f16/deep,f16/spans,f16/spans-ignored,f16/window-7,"
    "f16/chunks,f16/two-sided,f16/sinks,f16/capped-small,f16/head-10,f16/latent-48,f16/sharp",
    "index/q8_0,index/one-head-ties,sparse_attention/long-list,sparse_attention/long-stride,mix_streams,stream_weights,"
    "compress,conv,scan/odd,delta/odd,delta/small",
]


@pytest.mark.parametrize("cases", USUAL_CASES, ids=lambda cases: cases.split(",")[0])
def test_ops_match_the_reference(cases, puna):
    check(puna, "Vulkan", cases)


def test_a_device_without_the_optional_features(puna):
    env = {"PUNA_VULKAN_DISABLE": "dots,matrices,unified"}
    check(puna, "Vulkan", "matmul/q4_k/qkv,matmul/q4_k/streamed,pages/f16", env)


@pytest.mark.full
def test_every_case_matches_the_reference(puna):
    check(puna, "Vulkan")
