import errno
import json
import multiprocessing
import os
import shutil
import signal
import time

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

import figures
import sims
from sims._runner import folder
from sims.asymmetry_sweep import AsymmetrySweep
from tests.helpers import refusal, saved_chunks, sweep_in_small_chunks

pytestmark = pytest.mark.usefixtures("_no_figures")

FLAGS = "--n 100 --weak 16 64 256"


def sweep(out, flags="--seeds 800"):
    return sweep_in_small_chunks(f"{FLAGS} {flags}", out)


def interruptible_sweep(flags, out):
    """A shell's background jobs ignore Ctrl-C, and so would a child of tests run as one."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sweep_in_small_chunks(flags, out)


def assert_same_results(one, other):
    assert (one / "summary.csv").read_text() == (other / "summary.csv").read_text()
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(f / "runs.parquet") for f in (one, other)), check_exact=True
    )
    for each in (one, other):
        assert (
            not pd.concat(map(pd.read_parquet, saved_chunks(each)))
            .duplicated(["cell", "run"])
            .any()
        )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    sweep(out)
    return out


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_killed_at_random_moments_and_then_interrupted(tmp_path, kills):
    # Enough runs that some are still left when the last signal comes.
    flags, out = f"{FLAGS} --seeds {1024 * (kills + 16)}", tmp_path / "killed"
    rng = np.random.default_rng(0)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "sims._runner.run", "figures._redraw"])
    for attempt in range(kills + 1):
        goal = len(saved_chunks(out)) + rng.integers(3)
        process = context.Process(target=interruptible_sweep, args=(flags, out))
        process.start()
        while len(saved_chunks(out)) < goal + (attempt == kills) and process.is_alive():
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.04))
        os.kill(process.pid, signal.SIGINT if attempt == kills else signal.SIGKILL)
        process.join()
        assert process.exitcode == (130 if attempt == kills else -signal.SIGKILL)
    assert len(saved_chunks(out)) > kills // 2
    sweep_in_small_chunks(flags, out)
    sweep_in_small_chunks(flags, tmp_path / "whole")
    assert_same_results(out, tmp_path / "whole")


def test_a_finished_run_computes_nothing(copy, finished, computed):
    sweep(copy)
    assert computed == []
    assert_same_results(copy, finished)


def test_more_seeds_extend_a_run_and_fewer_lose_nothing(tmp_path, finished, computed):
    sweep(tmp_path, "--seeds 600")
    computed.clear()
    assert sweep(tmp_path, "--seeds 5").seeds.tolist() == [5] * 3
    sweep(tmp_path)
    assert min(runs.start for runs in computed) >= 512
    assert_same_results(tmp_path, finished)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda data: data[:99] + b"!" + data[100:]]
)
def test_a_damaged_chunk_is_recomputed(copy, finished, computed, caplog, damage):
    chunk = saved_chunks(copy)[0]
    chunk.write_bytes(damage(chunk.read_bytes()))
    sweep(copy)
    assert f"{chunk.name} is damaged" in caplog.text
    assert len(computed) == 1
    assert_same_results(copy, finished)


def test_a_full_disk_loses_nothing(tmp_path, finished, monkeypatch, capsys):
    def until_full(path, content, **options):
        if len(saved_chunks(tmp_path)) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content, **options)

    write = folder.write_atomically
    with monkeypatch.context() as patch:
        patch.setattr(folder, "write_atomically", until_full)
        with pytest.raises(SystemExit):
            sweep(tmp_path)
    assert "No space left" in capsys.readouterr().err
    assert len(saved_chunks(tmp_path)) == 2
    sweep(tmp_path)
    assert_same_results(tmp_path, finished)


def test_another_configuration_is_refused_unless_overwritten(copy, capsys):
    mine = [copy / "notes.txt", copy / "chunks" / "mine.parquet"]
    for path in mine:
        path.write_text("mine")
    assert "prior is [0.5] there and [0.6] here" in refusal(capsys, sweep, copy, "--prior 0.6")
    assert sweep(copy, "--prior 0.6 --seeds 2 --overwrite").prior.tolist() == [0.6] * 3
    assert [path.read_text() for path in mine] == ["mine"] * 2
    assert len(saved_chunks(copy)) == 2


def test_a_longer_list_extends_the_folder(tmp_path, monkeypatch, computed):
    def cells_after(flags):
        sims.main(AsymmetrySweep, f"--weak 16 --rule naive-bayes --seeds 2 --n {flags}".split())
        return sorted(len(sims.load(each).summary) for each in tmp_path.glob("results/*"))

    monkeypatch.chdir(tmp_path)
    assert (cells_after("30"), cells_after("20 30"), len(computed)) == ([1], [2], 2)
    assert (cells_after("30"), cells_after("30 20"), len(computed)) == ([1], [2], 2)
    assert cells_after("20") == [1, 2]  # a shorter list does not take over another's folder
    assert cells_after("30 40") == [1, 2, 2]
    assert cells_after("30 --out results/own") == [1, 1, 2, 2]
    assert cells_after("30 50 --out results/own") == [1, 2, 2, 2]


def test_results_of_unknown_origin_are_not_replaced(tmp_path, capsys):
    (tmp_path / "summary.csv").write_text("mine")
    assert "--overwrite" in refusal(capsys, sweep, tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "mine"


def test_two_runs_cannot_share_a_folder(copy, capsys):
    with FileLock(copy / ".lock"):
        assert "Another run" in refusal(capsys, sweep, copy)


def test_a_newer_format_is_refused(copy, capsys):
    (copy / "run.json").write_text(json.dumps({"format": 3}))
    assert "format 3" in refusal(capsys, sweep, copy, "--overwrite")
    with pytest.raises(ValueError, match="newer format"):
        figures.redraw(copy)


@pytest.mark.parametrize("entry", ["", "format", "experiment", "config", "inputs", "files"])
def test_a_damaged_record_is_named(copy, capsys, entry):
    record = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps(record | {entry: None} if entry else None))
    assert "no readable run.json" in refusal(capsys, sweep, copy)
    assert len(sweep(copy, "--seeds 2 --overwrite")) == 3


def test_a_folder_that_cannot_be_locked_is_used_with_a_warning(copy, monkeypatch, caplog):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(FileLock, "acquire", refuse)
    assert len(sweep(copy)) == 3
    assert "cannot be locked" in caplog.text
