"""Workers, clusters and checkpoints: a study comes out the same however it is run."""

import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytest
from fixtures.studies import TRUTH, Student, assert_same, binomial, normal, run
from loky import ProcessPoolExecutor

import bayesconf as bc
from bayesconf.study import pool

TESTS = Path(__file__).parent
BLOCKS = {"replicates": 600, "batch_size": 80, "widths": True}


@pytest.fixture(scope="module")
def whole():
    return run(**BLOCKS)


def contents(directory):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.iterdir()}


def watched(on_block):
    """`Student`, calling ``on_block(size)`` before it fits anything but the pilot."""

    class Watched(Student):
        def fit(self, sample):
            if len(sample) > 8:
                on_block(len(sample))
            return super().fit(sample)

    Watched.__name__ = "Student"
    return (Watched(),)


def test_two_workers_with_a_users_own_method_and_prior_equal_one():
    prior = bc.priors.Custom(lambda point: -jnp.log(point["sigma"]), name="right Haar")
    options = BLOCKS | {"methods": (*watched(int), "profile"), "priors": (prior,)}
    study = run(workers=2, **options)
    assert_same(study, run(**options))
    # That prior's posterior is Student's distribution.
    assert abs(study.pit[0, 0] - study.pit[0, 1]).mean() < 0.01


def test_a_study_that_loses_a_dask_worker_is_unharmed(whole, tmp_path):
    distributed = pytest.importorskip("distributed")
    marker = tmp_path / "died"

    def die_once(size):
        if size == 80 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 2}
    with (
        distributed.LocalCluster(n_workers=1, local_directory=tmp_path, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_same(run(client=client, methods=watched(die_once), **BLOCKS), whole)
        with pytest.raises(bc.InputError, match="not both"):
            run(client=client, workers=2)
    assert marker.exists()


def test_a_killed_study_resumes(whole, tmp_path):
    script = (
        "import os, signal, sys, pathlib\n"
        "from test_study_scale import BLOCKS, run, watched\n"
        "def kill(size):\n"
        "    if len(list(pathlib.Path(sys.argv[1]).glob('*.npz'))) == 3:\n"
        "        os.kill(os.getpid(), signal.SIGKILL)\n"
        "run(methods=watched(kill), checkpoint=sys.argv[1], **BLOCKS)\n"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path], cwd=TESTS).returncode == -9
    fitted = []
    resumed = run(methods=watched(fitted.append), checkpoint=tmp_path, random_seed=None, **BLOCKS)
    assert_same(resumed, whole)
    assert sum(fitted) == 600 - (10 + 80 + 80)


def test_ctrl_c_and_a_full_disk_lose_no_finished_block(whole, tmp_path, monkeypatch):
    fitted = []

    def full(descriptor):
        raise OSError(28, "No space left on device")

    def trouble(size):
        fitted.append(size)
        if len(fitted) == 3:
            raise KeyboardInterrupt
        if len(fitted) == 6:
            monkeypatch.setattr(os, "fsync", full)

    options = BLOCKS | {"methods": watched(trouble), "checkpoint": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        run(**options)
    assert len(contents(tmp_path)) == 1 + 2
    with pytest.raises(bc.BayesconfError, match=r"No space left.*resumes"):
        run(**options)
    assert len(contents(tmp_path)) == 1 + 4
    monkeypatch.undo()
    assert_same(run(**options), whole)
    assert sum(fitted) == 600 + 2 * 80


def test_damaged_blocks_are_fitted_again(whole, tmp_path):
    run(checkpoint=tmp_path, **BLOCKS)
    *_, emptied, flipped, last = sorted(tmp_path.glob("*.npz"))
    last.write_bytes(last.read_bytes()[:-100])
    emptied.write_bytes(b"")
    content = bytearray(flipped.read_bytes())
    content[400] ^= 1
    flipped.write_bytes(content)
    fitted = []
    assert_same(run(methods=watched(fitted.append), checkpoint=tmp_path, **BLOCKS), whole)
    assert fitted == [80, 80, 30]


def test_a_checkpoint_extends_and_shortens(whole, tmp_path):
    fitted = []
    options = BLOCKS | {"methods": watched(fitted.append), "checkpoint": tmp_path / "new" / "dir"}
    short = run(**options | {"replicates": 250})
    assert_same(run(**options), whole)
    assert_same(run(**options | {"replicates": 250, "batch_size": 33}), short)
    assert sum(fitted) == 600


@pytest.mark.parametrize("exact", [False, True])
def test_discrete_studies_extend_too(exact, tmp_path):
    options = {"model": binomial(), "truth": [{"p": 0.18}, {"p": 0.5}], "exact": exact}
    options |= {"methods": ("wald",), "widths": True, "batch_size": 4}
    run("p", checkpoint=tmp_path, replicates=10, **options)
    assert_same(run("p", checkpoint=tmp_path, **options), run("p", **options))


def heavier():
    with pm.Model() as model:
        mu, sigma = pm.Flat("mu"), pm.HalfFlat("sigma")
        pm.Normal("y", mu, 1.001 * sigma, observed=np.zeros(5))
    return model


class Shifted(Student):
    def fit(self, sample):
        inner = super().fit(sample)
        return bc.methods.Fitted(lambda psi, rows: inner.score(psi + 0.01, rows))


Shifted.__name__ = "Student"


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"random_seed": 2}, "seed"),
        ({"truth": TRUTH | {"mu": 1.1}}, "truth"),
        ({"design": {"sigma": [2.0, 3.0]}}, "design"),
        ({"model": heavier}, "model"),
        ({"model": lambda: normal(20)}, "model"),
        ({"focus": "sigma"}, "focus"),
        ({"methods": (Student(), Student("other"))}, "list of procedures"),
        ({"methods": (Shifted(),)}, "behaviour"),
        ({"widths": True}, "choice of widths"),
    ],
)
def test_another_study_is_refused_and_changes_nothing(change, word, tmp_path):
    run(checkpoint=tmp_path, replicates=20)
    before = contents(tmp_path)
    with pytest.raises(bc.InputError, match=f"a different {word}"):
        run(checkpoint=tmp_path, **change)
    assert contents(tmp_path) == before


def test_a_directory_with_other_files_is_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("text")
    with pytest.raises(bc.InputError, match="new or empty directory"):
        run(checkpoint=tmp_path)
    with pytest.raises(bc.InputError, match="cannot be read as a directory"):
        run(checkpoint=tmp_path / "thesis.tex")
    assert list(contents(tmp_path)) == ["thesis.tex"]


def test_a_method_that_cannot_travel_is_refused_by_workers_only():
    @dataclass(frozen=True)
    class Locked(Student):
        lock: object = None

    methods = (Locked(lock=threading.Lock()),)
    assert run(methods=methods).summary()["failed"][0] == 0
    with pytest.raises(bc.InputError, match="cannot be copied"):
        run(methods=methods, workers=2)


def test_a_worker_that_grows_is_not_restarted():
    """Compiled kernels take more memory than Loky allows by default."""

    def held():
        import builtins

        builtins.kept = [*getattr(builtins, "kept", []), np.ones(20_000_000)]
        time.sleep(0.6)
        return os.getpid()

    with ProcessPoolExecutor(1, env=pool._NO_RESTARTS) as executor:
        assert len({executor.submit(held).result() for _ in range(7)}) == 1
