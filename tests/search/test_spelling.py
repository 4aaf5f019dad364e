import json
import zipfile

import numpy as np
import pytest

import commonsvd as cs
from commonsvd.applications.search import vocabulary, words

OTHERS = [
    "Owls hunt mice",
    "ذهب الولد إلى السوق",
    "הילד הלך לשוק",
    "Кошка спит",
    "η γάτα κοιμάται",
    "room 17",
]
EQUAL_FORMS = [
    ("كِتَابٌ", "كتاب"),
    ("كتـــاب", "كتاب"),
    ("أحمد", "احمد"),
    ("إسلام", "ٱسلام"),
    ("مدرسة", "مدرسه"),
    ("مستشفى", "مستشفي"),
    ("ﻛﺘﺎﺏ", "کتاب"),
    ("ایران", "ايران"),
    ("خانهٔ", "خانۀ"),
    ("کتاب\u200cخانه", "كتابخانه"),
    ("۱۴۰۲", "1402"),
    ("١٤٠٢", "१४०२"),
    ("שָׁלוֹם", "שלום"),
    ("בְּרֵאשִׁ֖ית", "בראשית"),
    ("ש\u200fלום", "שלום"),
    ("Αθήνα", "ΑΘΗΝΑ"),
    ("ἄνθρωπος", "άνθρωπος"),
    ("ёлка", "елка"),
    ("молоко\u0301", "молоко"),
    ("știință", "ştiinţă"),
    ("cœur", "coeur"),
    ("ज़मीन", "जमीन"),
    ("F♯", "f#"),
]


@pytest.mark.parametrize("language", ["auto", None, "arabic"])
def test_equal_forms_find_each_other(language):
    for forms in EQUAL_FORMS:
        for written, asked in forms, forms[::-1]:
            hits = (
                cs.LSA(language=language)
                .fit([*OTHERS, f"x {written} y"])
                .search(asked, min_score=0.01)
            )
            assert [hit.index for hit in hits] == [len(OTHERS)], forms


@pytest.mark.parametrize(
    "pair",
    [("мой", "мои"), ("año", "ano"), ("ѓас", "гас"), ("їх", "іх"), ("कम", "काम")],
)
def test_other_letters_stay_apart(pair):
    assert cs.LSA(language=None, blend=1).fit(pair).similarity(pair).tolist() == [
        [1, 0],
        [0, 1],
    ]


def test_signs_tell_programming_languages_apart():
    texts = [
        "Learn C today",
        "Learn C#, today",
        "Learn (C++17) today",
        "用F#编程",
        "count++ on page#3 of a+b",
    ]
    index = cs.LSA(blend=1).fit(texts)
    for query, expected in {
        "c": 0,
        "C#": 1,
        "c++": 2,
        "F#": 3,
        "count": 4,
        "page": 4,
        "b": 4,
    }.items():
        assert [hit.index for hit in index.search(query, min_score=0)] == [expected]


@pytest.mark.parametrize("beside", [[], ["The cats sleep in the sun all day"] * 20])
def test_arabic_is_stemmed_in_titles_and_among_other_scripts(beside):
    texts = [
        "أسعار السيارات",
        "الطالب والكتاب",
        "بالمدرسة الجديدة",
        "قرار للحكومة",
        "الالتزام الكامل",
    ]
    index = cs.LSA().fit([*texts, *beside])
    for expected, query in enumerate(["سيارة", "كتاب", "مدرسه", "الحكومة", "التزام"]):
        assert index.search(query)[0].index == expected
    assert index.search("في من") == []
    assert index.vocabulary_.analyzer.stemmer == ("english" if beside else "arabic")


def test_persian_is_told_from_arabic():
    index = cs.LSA().fit(["این کتاب را از بازار خریدم", "گربه در خانه است"])
    assert index.vocabulary_.analyzer.script_stemmers["Arabic"] != "arabic"
    assert index.search("را از") == []
    assert index.search("كتاب")[0].index == 0


def test_the_snippet_shows_a_match_with_vowel_marks():
    filler = "ذَهَبَ الوَلَدُ " * 100
    assert (
        "وَالْمَكْتَبَةُ"
        in cs.LSA().fit([f"{filler}وَالْمَكْتَبَةُ {filler}", "x"]).search("مكتبة")[0].snippet
    )


def test_an_index_without_a_version_keeps_the_first_spelling(tmp_path, monkeypatch):
    texts = ["C# notes", "שָׁלוֹם", "أحمد", "Αθήνα"]
    with monkeypatch.context() as patch:
        for module in vocabulary, words:
            patch.setattr(module, "VERSION", 1)
        cs.save(cs.LSA(language="english").fit(texts), tmp_path / "new.npz")
    with (
        zipfile.ZipFile(tmp_path / "new.npz") as new,
        zipfile.ZipFile(tmp_path / "old.npz", "w") as old,
    ):
        manifest = json.loads(new.read("manifest.json"))
        analyzer = manifest["model"]["fields"]["vocabulary_"]["fields"]["analyzer"][
            "fields"
        ]
        del analyzer["version"], analyzer["script_stemmers"]
        for name in new.namelist():
            old.writestr(
                name,
                json.dumps(manifest) if name == "manifest.json" else new.read(name),
            )
    index = cs.load(tmp_path / "old.npz")
    assert {"c", "שָׁלוֹם", "أحمد"} < set(index.terms_)
    np.testing.assert_array_equal(
        index.similarity(["C#", *texts[1:]]).argmax(axis=1), range(4)
    )
    assert index.add("مُحَمَّد").search("مُحَمَّد")[0].index == 4
