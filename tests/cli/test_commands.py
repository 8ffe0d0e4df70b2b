import csv
import io
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import simcut
from mock_verifier import create_rule


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_compare_writes_a_rule_that_mine_and_search_apply(run_cli, minilm):
    output = run_cli("compare", "pairs.tsv", "-m", minilm, "--out", "results/")
    assert output.out.startswith(f"Use {minilm} with cosine >= ")
    assert "360 pairs" in output.err
    rule, rule_option = simcut.Rule.load("results/rule.json"), ("--rule", "results/rule.json")

    run_cli("mine", "corpus.txt", *rule_option, "--out", "matches.csv")
    rows, texts = parse_csv(Path("matches.csv").read_text()), simcut.read_corpus("corpus.txt").rows
    assert len(rows) > 10
    left_texts, right_texts = ([row[key] for row in rows] for key in ("left_text", "right_text"))
    assert left_texts == [texts[int(row["left"])] for row in rows]
    assert rule.predict(left_texts, right_texts).all()

    hits = parse_csv(run_cli("search", "corpus.txt", "I forgot my password", *rule_option).out)
    assert "password" in hits[0]["text"]
    assert all(float(hit["score"]) >= rule.threshold for hit in hits)
    assert "--nearest" in run_cli("search", "corpus.txt", "Volcanoes erupt", *rule_option).err


def test_stored_vectors_give_the_same_results_as_their_texts(run_cli, tiny_model):
    output = run_cli("embed", "corpus.txt", "-m", tiny_model, "--out", "v.npy", "--json")
    summary = json.loads(output.out)
    assert (summary["rows"], summary["width"]) == np.load("v.npy").shape == (120, 32)
    options = "--measure", "manhattan", "--threshold", "6", "--json"
    text_matches = json.loads(run_cli("mine", "corpus.txt", "-m", tiny_model, *options).out)
    expected = [{key: row[key] for key in ("left", "right", "score")} for row in text_matches]
    assert json.loads(run_cli("mine", "v.npy", *options).out) == expected != []
    hits = parse_csv(run_cli("search", "v.npy", "--queries", "corpus.txt", "-k", "2").out)
    assert len(hits) == 240
    assert "tiny" in run_cli("mine", "v.npy", "-m", "other", "--threshold", "1", status=2).err


def test_score_prints_all_measures_or_predictions(run_cli, tiny_model):
    command = "score", "pairs.tsv", "-m", tiny_model
    scores = parse_csv(run_cli(*command).out)
    assert (len(scores), len(scores[0])) == (360, 12)
    predictions = parse_csv(run_cli(*command, "--threshold", "0.95", "--trust-truncated").out)
    expected = [float(row["cosine"]) >= 0.95 for row in scores]
    assert [row["match"] == "true" for row in predictions] == expected


def test_compare_accepts_precomputed_similarities_and_distances(run_cli, rng):
    labels, command = np.arange(300) % 2, ("compare", "s.csv", "--resamples", 99, "--json")
    columns = labels, labels + rng.standard_normal(300), rng.standard_normal(300) - 3 * labels
    np.savetxt("s.csv", np.transpose(columns), delimiter=",", header="label,sim,dist", comments="")
    output = run_cli(*command, "--scores", "sim", "--distance", "dist", "--verdicts", "v.csv")
    assert json.loads(output.out)["chosen"] == "dist"
    assert len(parse_csv(Path("v.csv").read_text())) == 300
    assert "--distance" in run_cli(*command, "--scores", "sim,dist", status=2).err
    output = run_cli(*command, "--scores", "label", "sim", "--label", "1")
    assert json.loads(output.out)["chosen"] == "label"


def test_compare_evaluates_the_named_verifiers(run_cli, tiny_model, tiny_cross_encoder):
    Path("few.tsv").write_text("\n".join(Path("pairs.tsv").read_text().splitlines()[:120]))

    def list_verifiers(*names):
        command = "compare", "few.tsv", "-m", tiny_model, "--measure", "cosine", "--resamples", 99
        output = run_cli(*command, "--json", *(f"--verifier={name}" for name in names))
        return {system["verifier"] for system in json.loads(output.out)["systems"]}

    assert list_verifiers("none") == {None}
    expected = {None, "features", "tiny-cross-encoder"}
    assert list_verifiers("features", tiny_cross_encoder) == expected


def test_compare_uses_the_weights_of_sampled_pairs(run_cli, tiny_model):
    run_cli("sample", "corpus.txt", "-m", tiny_model, "-n", "60", "--out", "sample.csv")
    assert "line 2: 'label' is empty" in run_cli("compare", "sample.csv", status=2).err
    rows = parse_csv(Path("sample.csv").read_text())
    with Path("labelled.csv").open("w", newline="") as file:
        (writer := csv.DictWriter(file, rows[0])).writeheader()
        writer.writerows(row | {"label": k % 2} for k, row in enumerate(rows))
    assert "weight" in run_cli("compare", "labelled.csv", "-m", tiny_model, "--resamples", 99).out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("mine corpus.txt", "no default threshold"),
        ("mine missing.txt --threshold 1", "Cannot read missing.txt"),
        ("mine pairs.tsv --column 1 --threshold 1 --out pairs.tsv", "is an input"),
        ("mine corpus.txt --threshold 1 --out m.xls", "Cannot write a table as"),
        ("mine corpus.txt --rule pairs.tsv", "not a valid rule file"),
        ("search corpus.txt --threshold 1", "either a query or --queries"),
        ("embed corpus.txt --out v.csv", ".npy"),
        ("compare pairs.tsv --out corpus.txt", "not a writable directory"),
        ("compare pairs.tsv --verifier none --verifier nli", "cannot be combined"),
        ("compare pairs.tsv --label missing", "no column 'missing'"),
    ],
)
def test_invalid_input_exits_with_status_2_and_a_one_line_error(run_cli, command, message):
    output = run_cli(*command.split(), status=2)
    assert (output.out, output.err.splitlines()[-1][:7]) == ("", "Error: ")
    assert message in output.err


def test_terminal_output_escapes_markup_and_control_characters(run_cli, tiny_model, monkeypatch):
    Path("markup.txt").write_text("my [red]order\x1b[2J\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output = run_cli("search", "markup.txt", "my order", "-m", tiny_model)
    assert r"my [red]order\x1b[2J" in output.out


def test_importing_the_cli_loads_no_large_dependency(run_python):
    modules = {"numba", "torch", "pyarrow", "scipy"}
    assert run_python(f"import sys, simcut.cli; print({modules} & set(sys.modules))") == "set()"


def test_broken_pipe_prints_no_error(tmp_path):
    np.save(tmp_path / "v.npy", np.ones((600, 4), "f4"))
    command = [sys.executable, "-m", "simcut", "mine", tmp_path / "v.npy", "--threshold", "0.5"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        assert process.stdout.readline() == "left,right,score\n"
        process.stdout.close()
        assert "Error" not in process.stderr.read()


def test_mine_rejects_an_output_larger_than_the_free_disk_space(run_cli, monkeypatch):
    np.save("v.npy", np.ones((5000, 4), "f4"))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**6))
    output = run_cli("mine", "v.npy", "--threshold", "1", "-o", "m.csv", status=2)
    assert "About 12,000,000 pairs" in output.err


def test_cache_info_and_clear(run_cli, tiny_model, monkeypatch, tmp_path):
    monkeypatch.setenv("SIMCUT_CACHE_DIR", str(tmp_path / "cache"))
    command = ["embed", "corpus.txt", "-o", "v.npy", "-m", tiny_model, "--precision", "bfloat16"]
    run_cli(*command, "--no-cache")
    assert "0 vectors in 0 bytes, limit 10 GB" in run_cli("cache", "info").out
    assert "from the cache" not in run_cli(*command).err
    cached_count = json.loads(run_cli(*command, "--json").out)["cached"]
    info = json.loads(run_cli("cache", "info", "--json").out)
    assert info["vectors"] == {f"{tiny_model} (bfloat16)": cached_count}
    assert "Freed" in run_cli("cache", "clear").err
    assert not list((tmp_path / "cache").iterdir())


def test_compare_evaluates_a_trained_model_in_sample(run_cli):
    output = run_cli("train", "pairs.tsv", "--measure", "pearson", "--epochs", 2, "-o", "model")
    assert "kept" in output.out
    protocol = "--in-sample", "--min-max", "--grid-step", 0.01, "--resamples", 99
    output = run_cli(
        "compare", "pairs.tsv", "-m", "model", "--measure", "pearson", *protocol, "-o", "out"
    )
    assert "in-sample MCC" in output.out
    assert "· in sample" in Path("out/report.html").read_text("utf-8")


def test_commands_report_both_stages(run_cli, tiny_model, mock_verifier):
    create_rule(0.9, 0.5, model=tiny_model).save("rule.json")
    rule = "--rule", "rule.json"
    run_cli("index", "build", "corpus.txt", "--out", "index", *rule)
    assert "0.9 and verifier features >= 0.5" in run_cli("index", "info", "index").out
    for command in (
        ("score", "pairs.tsv", *rule),
        ("mine", "corpus.txt", *rule),
        ("search", "corpus.txt", "my card", *rule),
        ("search", "index", "my card"),
    ):
        assert ",verifier_score," in run_cli(*command).out
        assert "verifier" not in run_cli(*command, "--verifier", "none").out
    output = run_cli("dedup", "corpus.txt", "-o", "kept.txt", *rule, "--verifier-threshold", 0.8)
    assert "verifier features >= 0.8" in output.out
    assert "lowest verifier scores" in output.out
    run_cli("embed", "corpus.txt", "--out", "vectors.npy", *rule)
    assert "Not verified: vectors.npy lacks texts" in run_cli("mine", "vectors.npy", *rule).err
