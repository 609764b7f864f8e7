"""Pretrained models from the Hugging Face hub. This file imports nothing, so the CLI can read its defaults."""

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
DEFAULT_SAM = "facebook/sam2.1-hiera-tiny"
DEFAULT_TEACHER = "facebook/dinov2-small"

# The commit of each model that a default or a bundled config names. Other models use their main branch.
PINNED_REVISIONS = {
    DEFAULT_DETECTOR: "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    DEFAULT_SAM: "de431c4043854a71d8101e17995dfe596bf101a5",
    DEFAULT_TEACHER: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "timm/mobilenetv3_small_100.lamb_in1k": "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/swin_tiny_patch4_window7_224.ms_in1k": "4cc3a7275b50b53a7bec45f32c236ebe64227cff",
}
