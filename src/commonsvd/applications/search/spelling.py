"""One spelling for the equivalent forms of a word, and where words begin and end.

An index is searched by the rules that it was built with, so each change to them is a
new version.
"""

import unicodedata

import regex

# The first version knows only case, width and composition, and takes C# and C++ for C.
VERSION = 2

# Scripts that do not set their words apart. Their letters and pairs of letters stand in
# for words.
_SCRIPTS = (
    r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}"
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
)
_UNSPACED = rf"[[{_SCRIPTS}]&&[\p{{Lo}}\p{{Lm}}\p{{Nl}}]]"
_FIRST_UNSPACED = "\u0e00"  # where Thai begins
_LETTER = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]"
_RUN = rf"(?:({_UNSPACED}\p{{M}}*))+|{_LETTER}[{_LETTER}\p{{M}}]*"
# Only a single letter keeps its sign, so that "count++" and "page#" are still found by
# their words.
_SIGNED = r"[a-z](?:\+\+|#)(?![a-z])"
_WORD = {1: regex.compile(f"(?V1){_RUN}"), 2: regex.compile(f"(?V1){_SIGNED}|{_RUN}")}
_SILENT = regex.compile(
    r"[\u00ad\u200c\u200d\u2060\p{Variation_Selector}]"  # soft hyphens and joiners
    r"|(?<=\w)['’](?:s|t|d|m|re|ve|ll)\b"
)

# The zero-width space parts words. U+0640 only stretches an Arabic word, and U+093C
# is Devanagari's nukta.
_INVISIBLE = regex.compile(
    r"(?V1)[[\p{Default_Ignorable_Code_Point}--\u200b]\u0640\u093c]"
)
_OPTIONAL_MARKS = regex.compile(
    r"""(?x)
    # Vowels, hamza, and accents that capitals drop
    \p{Mn} (?<= [\p{Arabic}\p{Hebrew}\p{Syriac}\p{Greek}] . ) \p{Mn}*
    # Cyrillic stress
    | [\u0300\u0301] (?<= [аеиоуыэюяіє\u0308] . ) (?<= \p{Cyrillic} \p{Mn}+ )
    # ё, which is mostly written е
    | \u0308 (?<= е . ) \u0301?
    """
)
_VARIANTS = {
    **dict.fromkeys("ٱٲٳ", "ا"),
    **dict.fromkeys("ىیے", "ي"),
    **dict.fromkeys("ةۃەہ", "ه"),
    "ک": "ك",
    "װ": "וו",
    "ױ": "וי",
    "ײ": "יי",
    "ș": "ş",  # Romanian is written with either, and Turkish with the second
    "ț": "ţ",
    "œ": "oe",
    "ʼ": "'",
    "♯": "#",
}
_VARIANT = regex.compile(rf"(?V1)[{''.join(_VARIANTS)}[\d--0-9]]")


def fold(text: str, version: int = VERSION) -> str:
    """One spelling for the forms that readers take for one word. Line breaks stay."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text).casefold()
    if version > 1:
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKD", text))
        text = _OPTIONAL_MARKS.sub("", text)
    text = unicodedata.normalize("NFKC", text).replace("i\u0307", "i")
    return _VARIANT.sub(_usual_form, text) if version > 1 else text


def _usual_form(match: regex.Match[str]) -> str:
    """A letter's usual form, or the ASCII digit for another script's."""
    return _VARIANTS.get(match[0]) or str(unicodedata.decimal(match[0], match[0]))


def split_words(text: str, version: int = VERSION) -> list[str]:
    return _words_of(_SILENT.sub("", fold(text, version)), version)


def spaced_words(pieces: list[str], version: int) -> list[str]:
    """The words of each piece, with spaces between them. No piece may span lines."""
    if not pieces:
        return []
    # Folding all pieces in one go is several times faster.
    folded = _SILENT.sub("", fold("\n".join(pieces), version))
    return [" ".join(_words_of(piece, version)) for piece in folded.split("\n")]


def _words_of(folded: str, version: int) -> list[str]:
    if folded.isalnum() and max(folded) < _FIRST_UNSPACED:
        return [folded]  # the usual piece, which is one word
    words = []
    for match in _WORD[version].finditer(folded):
        letters = match.captures(1)  # those of an unspaced script
        if letters:
            words.extend(letters)
            words.extend(map(str.__add__, letters, letters[1:]))  # adjacent pairs
        else:
            words.append(match[0])
    return words
