"""Keep users' text as text in Markdown and LaTeX."""

import re
import unicodedata

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\textquotedbl{}",
    # After a line break, these would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\N{MINUS SIGN}": "$-$",
    "\N{INFINITY}": r"$\infty$",
    "\N{LESS-THAN OR EQUAL TO}": r"$\le$",
    "\N{GREATER-THAN OR EQUAL TO}": r"$\ge$",
    "\N{COMBINING CIRCUMFLEX ACCENT}": r"\textasciicircum{}",
    "\N{GREEK SMALL LETTER FINAL SIGMA}": r"$\varsigma$",
    "\N{GREEK SMALL LETTER OMICRON}": "$o$",
}
_LIKE_LATIN = dict(
    zip(
        "ALPHA BETA EPSILON ZETA ETA IOTA KAPPA MU NU OMICRON RHO TAU CHI".split(),  # noqa: SIM905
        "ABEZHIKMNOPTX",
        strict=True,
    )
)
#: Latin letters that LaTeX's T1 encoding lacks.
_NOT_IN_T1 = "\u0126\u0127\u0138\u013f\u0140\u0149\u0166\u0167\u017f"


def _latex_character(character: str) -> str:
    if character in _LATEX:
        return _LATEX[character]
    if character.isascii():
        return character if character.isprintable() else " "
    if (shape := unicodedata.decomposition(character).partition(" ")[0]) in ("<sub>", "<super>"):
        return rf"\text{shape[1:-1]}script{{{latex(unicodedata.normalize('NFKC', character))}}}"
    is_latin = "\u00a0" <= character <= "\u017f" and character not in _NOT_IN_T1
    if is_latin or character in "\u2013\u2014\u2018\u2019\u201c\u201d\u2026\u20ac":
        return character
    if (plain := unicodedata.normalize("NFKC", character)) != character:
        return latex(plain)
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, ""))
    if greek and "\u0391" <= character <= "\u03c9":
        name = greek[2].replace("LAMDA", "LAMBDA")
        if greek[1] == "SMALL":
            return f"$\\{name.lower()}$"
        return _LIKE_LATIN.get(name, f"$\\{name.capitalize()}$")
    return f"{{[}}U+{ord(character):04X}{{]}}"


def latex(text: str) -> str:
    """Text for any LaTeX engine. A character that the standard fonts lack becomes its code."""
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", text)))
    # Keep pairs of hyphens, commas and quotes from merging into one sign.
    return re.sub(r"([-,'])(?=\1)", r"\1{}", escaped)


def markdown(text: str) -> str:
    escaped = re.sub(
        r"([\\`*_{}\[\]<>#|$&~!@]|:(?=\S)|(?<=www)\.)", r"\\\1", " ".join(text.split())
    )
    # At the start of a line, these would begin a list or a rule.
    return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+=](?![\d.i])))", r"\1\\", escaped)
