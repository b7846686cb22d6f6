"""Spells a user's names so that plain LaTeX prints them, and runs nothing."""

import re
import textwrap
import unicodedata

_SPELLED = {x: f"\\{x}" for x in "&%#_{}"} | {
    "$": r"$\$$",  # The one of text needs a font that a small installation lacks.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\^{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "`": "{}`",
    "–": "--",
}
_SPELLED |= {
    x: f"\\{name}{{}}" for x, name in zip("ŁłŒœı", ("L", "l", "OE", "oe", "i"), strict=True)
}
_SPELLED |= {"—": "---", "’": "'", "‘": "{}`", "“": "{}``", "”": "''", "…": r"\ldots{}"}
_SYMBOLS = {
    "≥": r"\geq", "≤": r"\leq", "≠": r"\neq", "≈": r"\approx", "±": r"\pm", "×": r"\times",
    "÷": r"\div", "·": r"\cdot", "−": "-", "→": r"\to", "←": r"\gets", "↔": r"\leftrightarrow",
    "∞": r"\infty", "√": r"\surd", "∇": r"\nabla", "∂": r"\partial", "∈": r"\in", "°": r"^\circ",
    "µ": r"\mu", "ϵ": r"\epsilon", "ϕ": r"\phi", "ℓ": r"\ell", "†": r"\dagger", "′": r"^\prime",
}  # fmt: skip
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
# The combining accents that Computer Modern has, and the command of each.
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0323",
        "`'^~=u.\"rHvcd",
        strict=True,
    )
)
_OGONEK = "\u0328"


def escaped(name: str) -> str:
    """Also lets a line break between a name's parts, and within a long word."""
    words = re.findall(r"[A-Z]?[a-z]+|[0-9]{1,6}|.", unicodedata.normalize("NFC", name), re.DOTALL)
    text = ""
    for word in words:
        pieces = textwrap.wrap(word, 5) if len(word) > 8 else [word]
        text += r"\allowbreak{}" * (bool(text) and text[-1] != " " and word not in " .,-)_:/")
        text += r"\-".join("".join(map(_spelled, piece)) for piece in pieces)
    return text


def _spelled(letter: str) -> str:
    if letter in _SPELLED or letter.isspace():
        return _SPELLED.get(letter, " ")
    if letter in _SYMBOLS:
        return f"${{{_SYMBOLS[letter]}}}$"
    if letter in _GREEK:
        name = unicodedata.name(letter).split()[-1].lower().replace("amd", "ambd")
        return f"$\\{name.title() if letter.isupper() else name}$"
    if " " < letter <= "~" or ("À" <= letter <= "ÿ" and letter not in "ÐÞðþ"):
        return letter
    kind = unicodedata.decomposition(letter).partition(" ")[0]
    if kind in ("<sub>", "<super>") and (plain := unicodedata.normalize("NFKC", letter)).isalnum():
        return rf"\text{kind[1:-1]}script{{{''.join(map(_spelled, plain))}}}"
    base, *accents = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and len(accents) == 1:
        if accents[0] in _ACCENTS:
            return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
        if accents[0] == _OGONEK:  # The font has none, so an opening quote stands in.
            return rf"\mbox{{{base}\llap{{\raisebox{{-1.6ex}}{{`}}}}}}"
    return f"U+{ord(letter):04X}"  # Plain LaTeX has no such letter.
