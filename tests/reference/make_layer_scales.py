"""Writes tests/fixtures/multimodal/comet/layer_scales.json: the tiny Comet's scores with layer scales that are not 1.

`vectors` are the tensors to add to its tower, and `with_vectors` is the case that they give. `with_constant` is the
case of a tower with no such tensors, whose config has `constant` as its layerscale_value. Cases are as in
make_multimodal.py.

Run it from the project's root after make_multimodal.py, with the packages of requirements.txt.
"""

import torch
from formats.files import write_json
from make_multimodal import OUT, SIGHTS, expect
from multimodal.comet import Comet

CONSTANT = 0.375


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(1)
    oracle = Comet(OUT / "comet")
    oracle.MISTAKES = []
    scales = {name: vector for name, vector in oracle.model.named_parameters() if name.endswith(".lambda1")}
    for vector in scales.values():
        vector.fill_(CONSTANT)
    with_constant, _ = expect(oracle, "image", SIGHTS["image"])
    for vector in scales.values():
        vector.copy_(torch.randint(-32, 96, vector.shape) / 64)
    with_vectors, _ = expect(oracle, "image", SIGHTS["image"])
    fixture = {"constant": CONSTANT, "with_constant": with_constant, "with_vectors": with_vectors}
    write_json(OUT / "comet/layer_scales.json", fixture | {"vectors": {k: v.tolist() for k, v in scales.items()}})


if __name__ == "__main__":
    main()
