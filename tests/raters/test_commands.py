"""The whole study through the commands, with scripted answers."""

import re
import socket
import subprocess
import sys
from pathlib import Path
from urllib import request
from urllib.parse import urlencode, urlsplit

import pandas as pd

import notes_baseline
from notes_baseline.commands import eval_notes, rate_notes


def test_a_study_carries_on_after_the_server_is_killed(data, tmp_path, capsys):
    flags, browser = [f"--data={data}", f"--out={tmp_path}"], request.build_opener(request.ProxyHandler({}))

    def send(address, **form):
        with browser.open(address, urlencode(form).encode()) as response:
            return response.url

    command = [sys.executable, Path(__file__).parents[2] / "bin" / "rate_notes", *flags, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address, lead = (process.stdout.readline().split()[-1] for _ in range(2))
            case = send(address, name="scripted", group="MD")
            send(re.sub(r"/?\?", "/cases/1?", case), readmit="no", confidence=3)
            assert rate_notes.main([*flags, "--port=0"]) == 2
            assert "Another process" in capsys.readouterr().err
        finally:
            process.kill()

    def stop_at_once(pages):
        assert pages == (address, lead, tmp_path)
        raise KeyboardInterrupt

    result = notes_baseline.rate(data, out=tmp_path, port=urlsplit(address).port, announce=stop_at_once)
    assert result == ("Raters who have finished: 0 of 1.", tmp_path)
    assert pd.read_csv(tmp_path / "ratings.csv")[["answer", "confidence"]].values.tolist() == [[0, 3]]


def test_ratings_are_scored_on_their_own_split_alone(scored, data, tmp_path, capsys):
    study, out, _ = scored
    table = pd.read_csv(out / "raters.csv").set_index(["cases", "method"])["accuracy"]
    assert (table["with feedback", "Average MD"], table["with feedback", "Always readmit"]) == (0.65, 0.36)
    assert table["whole test set", "SVM (demographics+tfidf)"] > 0.8
    assert sum(cases == "with feedback" and "SVM" in method for cases, method in table.index) == 4
    split = pd.read_csv(out / "split.csv").merge(pd.read_csv(study / "cases.csv"))
    assert split["split"].tolist() == ["test"] * 75
    assert eval_notes.main([f"--data={data}", f"--ratings={study}", f"--out={tmp_path}", "--seed=1"]) == 2
    assert "not test notes of this split" in capsys.readouterr().err


def test_a_port_in_use_is_named(data, tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert (
            rate_notes.main([f"--data={data}", f"--out={tmp_path}", f"--port={taken.getsockname()[1]}"]) == 2
        )
    assert "another --port" in capsys.readouterr().err
