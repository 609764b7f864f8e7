"""Class names that tell left from right, whose labels a mirrored image must swap."""

import re
from collections.abc import Sequence
from itertools import chain, permutations

import numpy as np
from numpy.typing import NDArray

# Words that always name a side.
_WORD_PAIRS = [
    *[("left", "right"), ("nearside", "offside"), ("venstre", "højre"), ("vänster", "höger")],
    *[("links", "rechts"), ("linkes", "rechtes"), ("linke", "rechte"), ("linker", "rechter"), ("linken", "rechten")],
    *[("gauche", "droite"), ("gauche", "droit"), ("sinistro", "destro"), ("sinistra", "destra")],
    *[("izquierda", "derecha"), ("izquierdo", "derecho"), ("esquerda", "direita"), ("esquerdo", "direito")],
    *[("左", "右"), ("왼", "오른")],
]
# Abbreviations that may also be sizes, breeds or colors: large, Landrace, black and brown.
_LEG_CODE_PAIRS = [("lf", "rf"), ("lh", "rh"), ("lr", "rr"), ("fl", "fr"), ("hl", "hr"), ("bl", "br"), ("rl", "rr")]
_CODE_PAIRS = [("l", "r"), ("lt", "rt"), *_LEG_CODE_PAIRS]
# Parts of words, which name a side only if the counterpart is a class too: `frontleft`, but not `bright`.
_STEM_PAIRS = [("left", "right"), ("link", "recht"), ("лев", "прав"), ("lew", "praw"), ("near", "off")]

_SIDE_WORDS, _LEG_CODES, _CODES = (set(chain(*pairs)) for pairs in (_WORD_PAIRS, _LEG_CODE_PAIRS, _CODE_PAIRS))
_LEG_COUNT = 4
# Splits camelCase, `leftear` and scripts without spaces too, but not `bright` or `leftover`.
_WORD = re.compile(
    r"[左右왼]|오른|(?<![^\W\d_])(?i:left(?!over)|right(?!ing))|[A-Z]+(?![a-zß-ž])|[A-Z]?[a-zß-ž]+|[\u0400-\u04ff]+|\d+"
    r"|[^\s_.,:/()-]"
)

Words = tuple[str, ...]


def find_mirrored_labels(class_names: Sequence[str]) -> list[int] | None:
    """Return each class's label in a mirrored image, or None if a side has no counterpart or is ambiguous."""
    words_by_label = [tuple(word.lower() for word in _WORD.findall(name)) for name in class_names]
    labels_by_words = {words: label for label, words in enumerate(words_by_label)}
    # A code is no side where other classes have unrelated codes in its position, as in `pig S`, `pig M` and `pig L`.
    unrelated_contexts = {
        _get_context(words, index)
        for words in words_by_label
        for index, word in enumerate(words)
        if len(word) <= 2 and word.isascii() and word.isalpha() and word not in _CODES
    }
    has_all_legs = len(_LEG_CODES.intersection(chain(*words_by_label))) >= _LEG_COUNT

    mirrored_labels = []
    for label, words in enumerate(words_by_label):
        codes = [
            word
            for index, word in enumerate(words)
            if word in _CODES and _get_context(words, index) not in unrelated_contexts
        ]
        opposite = next((name for name in _list_opposite_names(words) if name in labels_by_words), None)
        if opposite is None:
            if codes or _SIDE_WORDS.intersection(words):
                return None
            mirrored_labels.append(label)
            continue
        # Wrongly swapped labels cost far more accuracy than training without mirroring.
        swapped_codes = _CODES.intersection(word for word, other in zip(words, opposite, strict=True) if word != other)
        if swapped_codes.difference(codes) or (swapped_codes & _LEG_CODES and not has_all_legs):
            return None
        mirrored_labels.append(labels_by_words[opposite])
    is_symmetric = all(mirrored_labels[mirrored] == label for label, mirrored in enumerate(mirrored_labels))
    return mirrored_labels if is_symmetric else None


def _get_context(words: Words, index: int) -> tuple[Words, Words]:
    return words[:index], words[index + 1 :]


def _list_opposite_names(words: Words) -> list[Words]:
    """Return the name with all of its sides swapped, followed by the names with one side swapped."""
    opposites_by_index = [_list_opposite_words(word) for word in words]
    names = [tuple((*opposites, word)[0] for word, opposites in zip(words, opposites_by_index, strict=True))]
    for index, opposites in enumerate(opposites_by_index):
        names += [(*words[:index], opposite, *words[index + 1 :]) for opposite in opposites]
    return [name for name in names if name != words]


def _list_opposite_words(word: str) -> list[str]:
    opposites = [other for pair in _WORD_PAIRS + _CODE_PAIRS for side, other in permutations(pair) if side == word]
    stems = [(stem, other) for pair in _STEM_PAIRS for stem, other in permutations(pair) if stem in word]
    return opposites + [word.replace(stem, other) for stem, other in stems]


def is_mirrored(matrix: NDArray[np.float64], source_coordinates: NDArray[np.float32] | None) -> bool:
    """Return whether a (2, 3) affine `matrix`, followed by any (S, S, 2) coordinate map, is a reflection."""
    determinant = float(np.linalg.det(matrix[:, :2]))
    if source_coordinates is not None:
        # Differences over several pixels, because the map is resampled by nearest neighbor. Padding gives 0.
        grid = source_coordinates[::8, ::8].astype(np.float64)
        jacobians = np.stack([grid[:-1, 1:] - grid[:-1, :-1], grid[1:, :-1] - grid[:-1, :-1]], -1)
        if np.sign(np.linalg.det(jacobians)).sum() < 0:
            determinant = -determinant
    return determinant < 0
