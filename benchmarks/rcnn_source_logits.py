"""Records the logits of the ImageNet ResNets in their own libraries, which the tests compare the imported ones with.

pip install torch torchvision timm transformers
python -m benchmarks.rcnn_source_logits tests/examples/rcnn/source-logits.npz
"""

import sys

import numpy as np


def probe_image() -> np.ndarray:
    """[1, 96, 128, 3], already normalised. Waves, which need no file and no random generator."""
    y, x, channel = np.mgrid[:96, :128, :3]
    return (np.sin(x * y / 150 + channel) + np.cos(x / (3 + channel)))[None].astype(np.float32)


def main(path: str) -> None:
    import timm
    import torch
    from transformers import ResNetForImageClassification

    image = torch.from_numpy(probe_image()).permute(0, 3, 1, 2)
    with torch.no_grad():
        resnet18 = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()(image)
        resnet50 = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()(image).logits
    np.savez(path, resnet18=resnet18.numpy(), resnet50=resnet50.numpy())


if __name__ == "__main__":
    main(sys.argv[1])
