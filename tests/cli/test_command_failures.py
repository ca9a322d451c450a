"""Expected failures take one line, come early, and cost no earlier result."""

import errno
import os
import re
import shutil
import signal
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from sklearn_mlem import HFActivationExtractor, analysis
from sklearn_mlem.cli import _results, main
from sklearn_mlem.exceptions import InputError, InputWarning

OWN = "profile stimuli.csv --responses y.npy"


def assert_refused(result, message, status=1):
    [line] = result.err.splitlines()
    assert line.startswith("sklearn-mlem: error: ")
    assert message in line
    assert result.status == status


def contents(folder="mlem-results"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def raises(error):
    def fail(*args, **kwargs):
        raise error

    return fail


@pytest.fixture
def no_long_work(monkeypatch):
    fail = raises(AssertionError("the long work began"))
    monkeypatch.setattr(analysis, "layer_profile", fail)
    monkeypatch.setattr(HFActivationExtractor, "transform_layers", fail)


@pytest.fixture
def ctrl_c():
    # A shell starts a background job with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield partial(signal.raise_signal, signal.SIGINT)
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.parametrize(
    "command", ["", "profile", "study", "compare", "searchlight", "pairs"]
)
def test_help(run, command):
    status, out, _ = run(f"{command} --help")
    assert (status, out.split()[:2]) == (0, ["usage:", "sklearn-mlem"])


@pytest.mark.parametrize(
    "command", ["profile", "study", "compare", "searchlight", "pairs"]
)
def test_help_leads_with_the_main_options(run, command):
    before, after = run(f"{command} --help").out.split("main options:")
    main_options = re.findall(r"^  (--\S+)", after.split("\n\n")[0], re.MULTILINE)
    assert "\n  --" not in before
    assert 7 <= len(main_options) <= 10
    assert {"--out", "--radius" if command == "searchlight" else "--model"} < {
        *main_options
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        (f"{OWN} --model gpt2", "--model does not apply with --responses"),
        (f"{OWN} --distances d.npy", "--distances does not apply with --responses"),
        ("profile --distances d.npy --standardize", "--standardize does not apply"),
        ("profile a.csv --dataset mixed_sentences", "not both"),
        ("profile --model a --model a", "same model twice"),
        ("profile --axis 2", "--axis needs --responses"),
        ("profile --cv 1", "--cv: must be a whole number from 2"),
        ("profile --n-jobs 0", "--n-jobs: must be a whole number from 1"),
        ("pairs --batch-size 0", "--batch-size: must be a whole number from 1"),
        (f"{OWN} --batch-size 4", "--batch-size does not apply with --responses"),
        ("profile --out=", "the path is empty"),
        ("profile --features ,", "expected a name"),
        ("profile --feature-group a,b", "expected NAME=COLUMN"),
        ("profile --cv all", ", or pooled, got 'all'"),
        ("profile --test jackknife", "invalid choice: 'jackknife'"),
        ("profile --items =verb", "expected FEATURE=COLUMN"),
        ("profile --items a=b --items a=c", "gives a feature two columns"),
        (f"{OWN} --squared", "--squared needs --distances"),
        (f"{OWN} --site mlp", "--site does not apply with --responses"),
        ("profile a.csv --image-column f --prepend-bos", "--prepend-bos does not"),
        ("profile --image-column f", "--image-column needs a file"),
        ("profile a.conllu --groups doc", "--groups does not apply to a treebank"),
        ("profile a.csv --no-punctuation", "needs a .conllu file"),
        ("pairs --first good", "--first needs a file"),
        ("compare --model a", "give two of --model, --responses and --distances"),
        ("searchlight a.csv --responses a.nii --mask m.nii", "required: --radius"),
        (f"{OWN} --responses y.npy", "the same file twice"),
        (f"{OWN} z.npy --n-flips 99", "--n-flips does not apply to several subjects"),
        ("profile a b --responses x y z", "one for each of the 3; got 2"),
        ("study a --responses x y", "give several subjects to profile"),
        (f"{OWN} --atlas a.nii --mask m.nii", "--atlas does not apply with --mask"),
        (f"{OWN} --region-names V1", "--region-names needs --atlas"),
        (f"{OWN} --feature-vectors v.csv", "expected COLUMN=FILE"),
        ("searchlight a --responses b --radius 3", "give --mask for a volume, or"),
        (f"{OWN} --header --no-header", "--header or --no-header can be given only"),
        ("profile --groups=run --groups item", "--groups can be given only once"),
        ("searchlight a --responses b --radius 3 --mask l --mask r", "--mask can be"),
        ("study --site heads", "invalid choice: 'heads'"),
        ("study --paper --target rank", "--target does not apply with --paper"),
    ],
)
def test_arguments_that_make_no_sense(run, line, message):
    assert_refused(run(line), message, status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("profile absent.csv", "absent.csv: No such file"),
        ("profile ~$stimuli.xlsx", "~$stimuli.xlsx: No such file"),
        ("pairs absent.jsonl", "absent.jsonl: No such file"),
        ("study stimuli.csv --responses absent.npy", "absent.npy: No such file"),
        ("profile stimuli.csv", "column of texts with --text-column, or"),
        (f"{OWN} --features mood", "no column 'mood'"),
        (f"{OWN} --ignore number person tense", "check --features and --ignore."),
        (f"{OWN} --encoding utf-32", "with --encoding: Excel"),
        (f"{OWN} --layers 3", "the layers of y.npy are 0-2"),
        (f"{OWN} --layers 2-1", "--layers has '2-1'"),
        (f"{OWN} --layers 0-99999999999", "--layers has '0-99999999999'"),
        (f"{OWN} --metric eucledian", "--metric eucledian is not a distance"),
        (f"{OWN} --cv 61", "--cv 61 folds cannot be filled"),
        (f"{OWN} --axis 0", "responses to 3 stimuli, but stimuli.csv has 60"),
        (f"{OWN} --mask m.nii", "--mask is for brain images, and y.npy is none"),
        (f"{OWN} --times 0 0", "--times needs a first time, and a step above 0"),
        (f"{OWN} --feature-vectors v=y.npy", "y.npy must hold one vector for each"),
        (f"{OWN} --feature-group g=mood", "--feature-group has 'mood'"),
        (f"{OWN} --feature-group tense=number", "Rename the group"),
        (f"{OWN} --out y.npy", "Cannot write to y.npy"),
        (f"{OWN} --out y.npy/below", "Cannot write to y.npy"),
        ("profile stimuli.csv --responses objects.npy", "pickles are never loaded"),
        ("profile stimuli.csv --distances y.npy", "has shape (60, 3, 12)"),
        ("profile constant.csv --responses y.npy", "No feature of constant.csv takes"),
        ("profile wide.csv --responses y.npy", "limit is 300 features"),
        ("profile --categorical nonsense", "has no column 'nonsense'"),
        ("profile --model no/such/model", "neither a folder nor a name"),
    ],
)
def test_bad_input_is_refused_before_the_long_work(
    run, responses, no_long_work, line, message
):
    np.save("objects.npy", np.array([{}] * 60))
    Path("constant.csv").write_text("a,b\n" + "x,y\n" * 60)
    header = ",".join(f"f{k}" for k in range(301))
    np.savetxt("wide.csv", np.eye(60, 301), "%d", ",", header=header, comments="")
    assert_refused(run(line), message)
    assert not Path("mlem-results").exists()


def test_every_model_is_checked_before_any_runs(
    run, sentences, tiny_models, no_long_work
):
    line = "profile sentences.csv --model", tiny_models[0]
    assert_refused(run(*line, "--model", "."), "has no config.json")
    assert_refused(run(*line, "--layers", 4), "are 0-3")
    assert_refused(run(*line, "--device", "abacus"), "--device abacus is not avail")
    sentences.loc[3, "sentence"] = "word " * 600
    sentences.to_csv("sentences.csv", index=False)
    result = run(*line)
    assert_refused(result, "sentences.csv, row 5: the text has 602 tokens")
    assert "pass --truncate." in result.err


def test_no_network(run, monkeypatch):
    import huggingface_hub

    offline = partial(huggingface_hub.hf_hub_download, local_files_only=True)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    assert_refused(run("profile --model someone/absent"), "cannot be reached")


def test_a_model_needs_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert_refused(run("profile"), 'pip install "sklearn-mlem[hf]"')


def test_the_input_is_never_replaced(run, responses):
    Path("stimuli.csv").rename("profile.csv")
    before = contents(".")
    result = run("profile profile.csv --responses y.npy --out .")
    assert_refused(result, "would replace the input")
    assert contents(".") == before


def test_a_folder_in_the_way_is_found_first(run, responses, no_long_work):
    Path("mlem-results/profile.pdf").mkdir(parents=True)
    assert_refused(run(OWN), "profile.pdf is a folder")


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (OSError(errno.ENOSPC, "No space left"), 1, "mlem-results: No space left"),
        (MemoryError(), 1, "Out of memory"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_a_failure_while_writing_leaves_earlier_results(
    run, figures, responses, monkeypatch, error, status, message
):
    assert run(OWN).status == 0
    before, synced = contents(), []

    def fail_on_the_last_file(descriptor):
        synced.append(descriptor)
        if len(synced) == len(before):
            raise error

    monkeypatch.setattr(_results, "fsync", fail_on_the_last_file)
    result = run(f"{OWN} --layers 1")
    [line] = result.err.splitlines()
    assert (result.status, message in line) == (status, True)
    assert contents() == before


def test_ctrl_c_cannot_mix_two_runs(run, figures, responses, monkeypatch, ctrl_c):
    assert run(OWN).status == 0
    before = contents()

    def replace(source, target):
        ctrl_c()
        os.replace(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    assert run(f"{OWN} --layers 1").status == 0
    for name in ("profile.csv", "profile_settings.json"):
        assert contents()[name] != before[name]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_message_is_passed_on_as_it_is(run):
    assert_refused(run("profile runs/target=noun/s.csv"), "runs/target=noun/s.csv: No")


@pytest.mark.parametrize(
    ("parameter", "ending"),
    [
        ("text_column", " See --text-column."),
        ("feature_groups", " See --feature-group."),
        ("ties", ""),  # an option of another command
        (None, ""),
    ],
)
def test_a_parameter_is_named_by_its_option(
    run, responses, monkeypatch, parameter, ending
):
    def fail(*args, **kwargs):
        warnings.warn(InputWarning("cv=2 is few.", parameter=parameter), stacklevel=1)
        raise InputError("cv=2 is\n  too few.", parameter=parameter)

    monkeypatch.setattr(analysis, "layer_profile", fail)
    assert run(OWN).err.splitlines() == [
        f"sklearn-mlem: warning: --cv 2 is few.{ending}",
        f"sklearn-mlem: error: --cv 2 is too few.{ending}",
    ]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Use cv='pooled', or groups='a b'.", "Use --cv pooled, or --groups 'a b'."),
        ("Set row_labels=False or header=True.", "Set --no-row-labels or --header."),
        ("Pass DistanceMatrix(y, squared=True), or", "Pass --squared, or"),
        ("Try feature_groups={'name': ['a', 'b']}, or", "Try --feature-group, or"),
        (
            "Use an MLEM with stimulus_effects=True.",
            "Use a run with --stimulus-effects.",
        ),
        ("y contains NaN; got n_samples=3.", "the file contains NaN; got 3."),
        ("revision='v2' is for the hub.", "@v2 is for the hub."),
        ("Row 2: 'a cv=2 b' repeats.", None),
        ("cv=2/a.csv and DistanceMatrix.npy differ.", None),
        ("Use ties='half', as pairs does.", None),
    ],
)
def test_python_becomes_options_and_the_users_text_stays(
    run, responses, monkeypatch, message, expected
):
    monkeypatch.setattr(analysis, "layer_profile", raises(InputError(message)))
    assert run(OWN).err == f"sklearn-mlem: error: {expected or message}\n"


def test_a_matrix_is_not_called_by_its_class(run, figures, features):
    np.save("similarity.npy", np.eye(60))
    result = run("profile stimuli.csv --distances similarity.npy")
    assert_refused(result, "A distance matrix has a zero diagonal")


def test_only_a_killed_runs_partial_results_are_removed(run, figures, responses):
    script = """
from pathlib import Path
from sklearn_mlem.cli._results import _staging

with _staging(Path("mlem-results")) as folder:
    (folder / "profile.csv").write_text("half")
    print(folder, flush=True)
    input()
"""
    kept = [
        Path("mlem-results", name) for name in (".partial-mine", ".partial-starting")
    ]
    for folder in kept:
        folder.mkdir(parents=True)
    (kept[0] / "notes.txt").touch()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other:
        staging = Path(other.stdout.readline().strip())
        assert run(OWN).status == 0
        assert (staging / "profile.csv").read_text() == "half"
        other.kill()
        other.wait()
    assert staging.exists()
    assert run(OWN).status == 0
    assert sorted(Path("mlem-results").glob(".partial-*")) == kept


def test_a_disk_without_locks_takes_results(run, figures, responses, monkeypatch):
    monkeypatch.setattr(_results, "FileLock", raises(OSError(errno.ENOLCK, "No locks")))
    other = Path("mlem-results/.partial-abcdefgh/profile.csv")
    other.parent.mkdir(parents=True)
    other.touch()
    assert (run(OWN).status, other.exists()) == (0, True)


def test_a_bug_is_not_taken_for_bad_input(run, responses, monkeypatch):
    monkeypatch.setattr(analysis, "decoding_profile", raises(ValueError("a bug")))
    with pytest.raises(ValueError, match="a bug"):
        run(OWN.replace("profile", "study"))
    assert not Path("mlem-results").exists()


@pytest.mark.parametrize("name", ["profile.csv", "profile_settings.json"])
@pytest.mark.parametrize("step", ["moving it aside", "moving the new one in"])
def test_a_file_that_cannot_be_replaced_leaves_all_the_others(
    run, figures, responses, monkeypatch, name, step
):
    assert run(OWN).status == 0
    Path("mlem-results/profile.pdf").unlink()  # A file that is new must go again too.
    before, held = contents(), Path("mlem-results", name)

    def replace(source, target):
        incoming = source.name == name and source.parent.name.startswith(".partial")
        if source == held if step == "moving it aside" else incoming:
            raise PermissionError(errno.EACCES, "In use by another process")
        os.replace(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    assert_refused(run(f"{OWN} --layers 1"), f"Cannot replace {held}: In use by")
    assert contents() == before


def test_a_model_that_runs_out_of_memory(run, sentences, tiny_models, monkeypatch):
    error = MemoryError("cuda cannot hold\n512 texts.")
    monkeypatch.setattr(HFActivationExtractor, "transform_layers", raises(error))
    assert_refused(
        run("profile sentences.csv --model", tiny_models[0]),
        "Out of memory (cuda cannot hold 512 texts). Try a smaller --batch-size or",
    )


def test_a_gpu_that_runs_out_of_memory(run, sentences, tiny_models, monkeypatch):
    import torch

    def gelu(states, original=torch.nn.functional.gelu, **options):
        if len(states) > 8:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        return original(states, **options)

    monkeypatch.setattr(torch.nn.functional, "gelu", gelu)
    folder = shutil.copytree(tiny_models[0], "not-yet-loaded")
    result = run("profile sentences.csv --model", folder)
    assert_refused(result, "ran out of memory")
    assert result.err.endswith("See --batch-size.\n")


def test_ctrl_c_that_a_library_turns_into_an_error(run, responses, monkeypatch, ctrl_c):
    def broken_import(*args, **kwargs):
        try:
            ctrl_c()
        except KeyboardInterrupt:
            raise RuntimeError("initialization failed") from None

    monkeypatch.setattr(analysis, "layer_profile", broken_import)
    status, _, err = run(OWN)
    assert (status, err) == (130, "sklearn-mlem: interrupted\n")


def test_traceback_on_request():
    with pytest.raises(FileNotFoundError):
        main(["profile", "absent.csv", "--traceback"])
