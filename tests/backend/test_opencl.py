"""The OpenCL back end from outside. Without a GPU, it runs on PoCL."""

import pytest
from backend.drivers import check, is_software

# PoCL takes half a second to compile a kernel for a type and a size, and Vulkan's tests try the same kernels in more
# sizes. Embeddings show that reordered rows are decoded.
USUAL_CASES = [
    "embed/f16,embed/q4_0,embed/q8_0,embed/q4_k,embed/q5_k,embed/q6_k,embed/mxfp4",
    "select_rows,norm,elementwise,gate,pages/f16,candidates/33,candidates/4096",
    "matmul/q4_k/qkv,matmul/q6_k/qkv,matmul/q4_k/streamed,route/selection/given,experts/mixed/gpt-oss",
    "f16/mixed-runs,f16/spans",
]
# A GPU gets every case. Products and attention in all types would take PoCL a quarter of an hour.
FULL_CASES_ON_POCL = (
    "embed,select_rows,norm,elementwise,gate,head_matmul,pages,index,sparse_attention,mix_streams,stream_weights,"
    "compress,conv,scan,delta,route/selection,candidates,f16/mixed-runs,f16/deep,f16/spans,q8_0/mixed-runs,"
    + ",".join(f"matmul/{kind},experts/{kind}" for kind in ("f16", "q4_0", "q8_0", "q4_k", "q5_k", "q6_k", "mxfp4"))
)


@pytest.mark.parametrize("cases", USUAL_CASES, ids=lambda cases: cases.split(",")[0])
def test_ops_match_the_reference(cases, puna):
    check(puna, "OpenCL", cases)


def test_a_device_without_the_optional_features(puna, tmp_path):
    env = {"PUNA_OPENCL_DISABLE": "dots,subgroups,ptx", "XDG_CACHE_HOME": str(tmp_path)}
    check(puna, "OpenCL", "matmul/q4_k/qkv", env)
    assert not list(tmp_path.glob("puna/kernels/*product_bytes*"))


@pytest.mark.full
def test_every_op_matches_the_reference(puna):
    check(puna, "OpenCL", FULL_CASES_ON_POCL if is_software(puna, "OpenCL") else None)
