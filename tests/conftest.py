"""Settings for the whole suite."""

import os
import shutil
import tempfile

# These files test NumPy code above the bridge, which is the same under every PyMC version.
# CI runs them once; every other file also runs on the oldest PyMC.
ONE_VERSION = {
    "test_change_points.py",
    "test_cli.py",
    "test_conditional.py",
    "test_counts.py",
    "test_docs.py",
    "test_fusion.py",
    "test_fusion_sources.py",
    "test_gallery.py",
    "test_nonparametric.py",
    "test_properties.py",
    "test_reference.py",
    "test_regions.py",
    "test_report.py",
    "test_shortcuts.py",
    "test_simulated.py",
    "test_steps.py",
    "test_study.py",
    "test_study_plots.py",
    "test_study_scale.py",
}


def pytest_addoption(parser):
    parser.addoption(
        "--across-versions",
        action="store_true",
        help="run only the tests that depend on the versions of PyMC and ArviZ",
    )


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("--across-versions") and collection_path.name in ONE_VERSION) or None


def pytest_configure(config):
    """Let the run's processes share compiled kernels. Workers inherit these variables."""
    os.environ.setdefault("MPLBACKEND", "agg")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYTENSOR_FLAGS", "cxx=")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="bayesconf-")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
