"""Size limits. Input that exceeds one is rejected."""

MAX_PIXELS = 120_000_000  # per image or video frame
MAX_INSTANCES = 2_500  # per image
MAX_CLASSES = 2_000  # per dataset
