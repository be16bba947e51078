from model.variants import YARN, Variant, decoder, nested, scaled

ROPE = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.5}

VARIANTS = {
    "mistral3": Variant(
        decoder("ministral3", rope_parameters=ROPE),
        {
            "growth": scaled("rope_parameters", ROPE, llama_4_scaling_beta=0.0),
            "magnitude": scaled("rope_parameters", ROPE, mscale_all_dim=None),
        },
        forms={"with-vision": nested("mistral3", "language_model.model.")},
    ),
}
