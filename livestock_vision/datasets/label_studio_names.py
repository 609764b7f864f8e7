"""The changes that Label Studio makes to an image's name when it imports, serves and exports the image."""

import re

# Local storage serves `/data/local-files/?d=PATH`. In the name of a YOLO file, Windows replaces the `?` with `_`.
_LOCAL_STORAGE_PATTERN = re.compile(r"(?:.*/)?[?_]d=(.+)")
_URL_QUERY_PATTERN = re.compile(r"(\w+://[^?]+)\?.*")
# An upload gets `HASH-`, in early versions `PROJECT-HASH-`, and a download gets `HASH__`. A date is not a hash.
_HASH = r"(?!20\d\d(?:0\d|1[0-2])[0-3]\d)[0-9a-f]{8}"
_HASH_PREFIX_PATTERN = re.compile(rf"(?:{_HASH}__)?(?:(?:\d+-)??{_HASH}-)?")


def strip_url_parameters(reference: str) -> str:
    """Return the image path in a local storage URL or a signed URL. Any other `reference` is unchanged."""
    match = _LOCAL_STORAGE_PATTERN.fullmatch(reference) or _URL_QUERY_PATTERN.fullmatch(reference)
    return match[1] if match else reference


def strip_hash_prefix(stem: str) -> str:
    """Return `pen7` for `3fa94c1e-pen7`."""
    return _HASH_PREFIX_PATTERN.sub("", stem, count=1)


def sanitize_upload_stem(stem: str) -> str:
    """Return `stem` as an upload stores it: `pen 7 (2)` becomes `pen_7_2`."""
    return re.sub(r"[^-\w.]", "", stem.strip().replace(" ", "_"))
