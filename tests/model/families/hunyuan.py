from model.variants import Variant, decoder

ROPE = {"rope_theta": 10000.0, "rope_scaling": {"type": "dynamic", "alpha": 1000.0, "factor": 1.0}}
EXPERTS = {"intermediate_size": 64, "num_experts": 6, "moe_topk": 2}


def with_lists(config, weights):
    return config | {"moe_topk": [2, 2], "moe_intermediate_size": [64, 64], "num_shared_expert": [1, 1]}, weights


VARIANTS = {
    "hunyuan-dense": Variant(decoder("hunyuan_v1_dense", **ROPE), {"alpha": {"rope_scaling": None}}),
    "hunyuan-moe": Variant(
        decoder("hunyuan_v1_moe", **ROPE, **EXPERTS), {"second-expert": {"moe_topk": 1}}, forms={"lists": with_lists}
    ),
}
