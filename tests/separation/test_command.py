"""`commonsvd separate`."""

import json

import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import commonsvd as cs
from commonsvd.cli.app import app

TIME = np.arange(4000)
NOISE = np.random.default_rng(0).uniform(-1, 1, len(TIME))
SOURCES = np.column_stack([np.sin(TIME / 3), NOISE])
MIXED = SOURCES @ [[0.5, 0.3], [0.1, 0.3]]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("mix.wav", MIXED, 8000)
    for number, channel in enumerate(MIXED.T, 1):
        soundfile.write(f"mic.{number}.wav", channel, 8000)
    soundfile.write("short.wav", MIXED[:99, 0], 8000)
    soundfile.write("fast.wav", MIXED[:, 0], 16000)
    table = pd.DataFrame({"t": TIME / 100, "Fz": MIXED[:, 0], "Cz": MIXED[:, 1]})
    table.to_csv("mix.csv", index=False)
    np.save("rows.npy", MIXED.T)


def run(line):
    return CliRunner().invoke(app, ["separate", *line.split(), "--json"])


def report(line):
    result = run(line)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def assert_are_the_sources(found):
    correlations = np.corrcoef(found.T, SOURCES.T)[:2, 2:]
    assert_allclose(correlations, np.eye(2), atol=0.03)


def test_sound_to_sound():
    assert report("mix.wav -o out.wav --plot out.png")["sources"] == 2
    found, rate = soundfile.read("out.wav")
    assert rate == 8000 and abs(found).max() < 1
    assert_are_the_sources(found)
    written = report("mic.1.wav mic.2.wav -o each.flac --split")["output"]
    assert written == ["each.1.flac", "each.2.flac"]
    assert_allclose(soundfile.read("each.2.flac")[0], found[:, 1], atol=1e-6)


def test_times_are_no_channel_and_name_the_rows():
    assert "set aside as times" in report("mix.csv -o out.csv")["notes"][0]
    table = pd.read_csv("out.csv", index_col=0)
    assert_allclose(table.index, TIME / 100)
    assert_are_the_sources(table.to_numpy())


def test_a_saved_model_removes_a_source():
    report("mix.csv --model model.npz")
    assert list(cs.load("model.npz").feature_names_in_) == ["Fz", "Cz"]
    pd.read_csv("mix.csv")[["Cz", "Fz"]].to_csv("turned.csv", index=False)
    report("turned.csv --using model.npz --exclude 1 -o clean.csv")
    clean = pd.read_csv("clean.csv")
    assert_allclose(clean[["Fz", "Cz"]], np.outer(NOISE, [0.1, 0.3]), atol=0.01)


def test_channels_in_rows_to_an_archive():
    report("rows.npy --transpose -o out.npz")
    with np.load("out.npz") as saved:
        assert_are_the_sources(saved["sources"])
        assert_allclose(saved["sources"] @ saved["patterns"].T + saved["mean"], MIXED)


def test_sources_that_stay_mixed_are_counted_from_one():
    np.save("noise.npy", np.random.default_rng(0).normal(size=(999, 2)))
    assert "warning: sources 1, 2 cannot be told apart" in run("noise.npy").stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rows.npy", "give --transpose"),
        ("mic.1.wav", "has one channel"),
        ("mic.1.wav short.wav", "one length"),
        ("mic.1.wav fast.wav", "resample"),
        ("mic.1.wav mix.csv", "no sound file"),
        ("mic.1.wav mic.2.wav -o mic.wav --split", "would be lost"),
        ("mix.csv -o out.wav", "give --rate"),
        ("mix.csv -o out.wav --rate 0.5", "whole number"),
        ("mix.wav -o out.mp3", ".flac"),
        ("mix.wav -o out.wav --exclude 0", "from 1 to 2"),
        ("mix.wav -k 3", "only 2 independent"),
        ("mix.wav --method ica", "loudness"),
    ],
)
def test_refusals(line, message):
    result = run(line)
    assert result.exit_code == 1 and message in result.stderr
