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

# The evidence that a language needs to displace English, since short words coincide.
_LEAST_FUNCTION_WORDS = 3  # distinct ones
_LEAD_OVER_ENGLISH = 1.5  # as a ratio of their counts
_LEAST_FUNCTION_SHARE = 0.1  # of all words; running text has several times as many


@cache
def stop_words_of(language: str | None) -> frozenset[str]:
    return frozenset(fold(STOP_WORDS.get(language or "", "")).split())


@cache
def _script_of(letter: str) -> str:
    if letter.isascii():
        return "Latin"  # digits too, which go with the words beside them: "3rd"
    match = _SCRIPT.match(letter)
    return match.lastgroup if match else ""


def by_script(words: list[str]) -> dict[str, np.ndarray]:
    """The positions of each script's words, by first letter. "" is any other script."""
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
    commonest_first = sorted(sizes, key=sizes.__getitem__, reverse=True)
    chosen = {script: LANGUAGES[script][0] for script in commonest_first}
    for script, choose in (("Latin", _latin_language), ("Arabic", _arabic_or_persian)):
        if script not in places:
            continue
        own = places[script]
        common = own[totals[own] >= _LEAST_SHARE * sizes[script]]
        counts = {words[place]: totals.item(place) for place in common.tolist()}
        chosen[script] = choose(counts, sizes[script])
    return chosen


def _function_words(language: str, counts: dict[str, float]) -> list[float]:
    return [counts[word] for word in stop_words_of(language) if word in counts]


def _latin_language(counts: dict[str, float], total: float) -> str:
    """English, unless another language's function words are clearly the commoner."""
    seen = {name: _function_words(name, counts) for name in LANGUAGES["Latin"]}
    best = max(seen, key=lambda language: sum(seen[language]))
    least = max(
        _LEAD_OVER_ENGLISH * sum(seen["english"]), _LEAST_FUNCTION_SHARE * total
    )
    if len(seen[best]) >= _LEAST_FUNCTION_WORDS and sum(seen[best]) > least:
        return best
    return "english"


def _arabic_or_persian(counts: dict[str, float], total: float) -> str:
    """Judge by function words, by Arabic's article and by Persian's own letters.

    Titles and notes have too few function words to tell by those alone.
    """
    arabic = sum(_function_words("arabic", counts))
    arabic += sum(count for word, count in counts.items() if word.startswith("ال"))
    persian = sum(_function_words("persian", counts))
    persian += sum(
        count for word, count in counts.items() if _PERSIAN_LETTER.search(word)
    )
    return "persian" if persian > arabic else "arabic"
