"""Which language the words of each script are in."""

from functools import cache

import numpy as np
import regex

from commonsvd.applications.search.spelling import fold
from commonsvd.applications.search.stop_words import STOP_WORDS

# In doubt, a script is taken for its first language.
LANGUAGES = {
    "Latin": (
        "english",
        "german",
        "french",
        "spanish",
        "italian",
        "portuguese",
        "dutch",
        "swedish",
    ),
    "Arabic": ("arabic", "persian"),
    "Armenian": ("armenian",),
    "Cyrillic": ("russian",),
    "Devanagari": ("hindi",),
    "Greek": ("greek",),
    "Hebrew": ("hebrew",),
    "Tamil": ("tamil",),
}
_SCRIPT = regex.compile(
    "|".join(rf"(?P<{script}>\p{{{script}}})" for script in LANGUAGES)
)
_PERSIAN_LETTER = regex.compile("[پچژگ]")
_LEAST_SHARE = 1 / 2000  # of all words; a function word is commoner than this


@cache
def stop_words_of(language: str | None) -> frozenset[str]:
    return frozenset(fold(STOP_WORDS.get(language or "", "")).split())


@cache
def _script_of(letter: str) -> str:
    match = _SCRIPT.match(
        "a" if letter.isascii() else letter
    )  # digits go with the words beside them: "3rd"
    return match.lastgroup if match else ""


def by_script(words: list[str]) -> dict[str, np.ndarray]:
    """The positions of the words of each script, which their first letters tell. "" stands for any other."""
    if all(map(str.isascii, words)):
        return {"Latin": np.arange(len(words))}
    letters, first_letter = np.unique(np.array(words, "U1"), return_inverse=True)
    scripts = np.array([_script_of(letter) for letter in letters.tolist()])
    return {
        script: np.flatnonzero((scripts == script)[first_letter])
        for script in set(scripts.tolist())
    }


def detect_languages(words: list[str], totals: np.ndarray) -> dict[str, str]:
    """A language for every script, with the corpus's commonest script first."""
    places = by_script(words)
    sizes = {script: totals[places.get(script, [])].sum() for script in LANGUAGES}
    chosen = {
        script: LANGUAGES[script][0]
        for script in sorted(sizes, key=sizes.__getitem__, reverse=True)
    }
    for script, choose in (("Latin", _latin_language), ("Arabic", _arabic_or_persian)):
        if (own := places.get(script)) is None:
            continue
        common = own[totals[own] >= _LEAST_SHARE * sizes[script]]
        chosen[script] = choose(
            {words[place]: totals.item(place) for place in common.tolist()},
            sizes[script],
        )
    return chosen


def _function_words(language: str, counts: dict[str, float]) -> list[float]:
    return [counts[word] for word in stop_words_of(language) if word in counts]


def _latin_language(counts: dict[str, float], total: float) -> str:
    """English, unless another language's function words are clearly the commoner."""
    seen = {
        language: _function_words(language, counts) for language in LANGUAGES["Latin"]
    }
    best = max(seen, key=lambda language: sum(seen[language]))
    clear = len(seen[best]) >= 3 and sum(seen[best]) > max(
        1.5 * sum(seen["english"]), 0.1 * total
    )
    return best if clear else "english"


def _arabic_or_persian(counts: dict[str, float], total: float) -> str:
    """Titles and notes have few function words, so Arabic's article and Persian's own letters count too."""
    arabic = sum(_function_words("arabic", counts))
    arabic += sum(count for word, count in counts.items() if word.startswith("ال"))
    persian = sum(_function_words("persian", counts))
    persian += sum(
        count for word, count in counts.items() if _PERSIAN_LETTER.search(word)
    )
    return "persian" if persian > arabic else "arabic"
