import os
from pathlib import Path

import pytest
import torch
from helpers import fill
from hypothesis import HealthCheck, settings
from scans import heads

from ugac import UgacError
from ugac.evaluation.realism import Features
from ugac.training.loader import BatchLoader

settings.register_profile(
    "quick",
    max_examples=30,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores, as do their commands
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture
def data(tmp_path):
    """A data set of twelve small grey images in each domain."""
    fill(tmp_path / "data" / "trainA", seed=1)
    fill(tmp_path / "data" / "trainB", seed=2)
    return tmp_path / "data"


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def volumes(tmp_path):
    return heads(tmp_path / "t1", "abc"), heads(tmp_path / "t2", "abc", top=2000)


@pytest.fixture
def at_step(monkeypatch):
    """Call `action(inputs)` before the given steps; `at_step([], None)` ends that."""
    original = BatchLoader.inputs

    def arrange(steps, action):
        def inputs(loader, step, total):
            result = original(loader, step, total)
            if step in steps:
                action(result)
            return result

        monkeypatch.setattr(BatchLoader, "inputs", inputs)

    return arrange


@pytest.fixture(scope="session")
def dinov2():
    try:
        return Features(torch.device("cpu"))
    except UgacError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("UGAC_TEST_DATA"):
        pytest.skip("UGAC_TEST_DATA does not name a folder of real images")
    return Path(os.environ["UGAC_TEST_DATA"])


@pytest.fixture
def all_on_disk(monkeypatch):
    """Treat every array as a huge one: kept in a file, and handled in many pieces."""
    for name in ("io.arrays.MAX_IN_MEMORY", "io.files.MAX_IN_MEMORY"):
        monkeypatch.setattr(f"ugac.{name}", 0)
    monkeypatch.setattr("ugac.io.arrays._MAX_MAPPED", 600)
    monkeypatch.setattr("ugac.io.arrays._BAND_VALUES", 150)


@pytest.fixture(params=["memory", "disk"])
def either_storage(request):
    if request.param == "disk":
        request.getfixturevalue("all_on_disk")


@pytest.fixture(autouse=True)
def empty_charts(request, monkeypatch):
    """Drawing a report's charts takes several times as long as scoring."""
    if not request.node.get_closest_marker("charts"):
        monkeypatch.setattr("ugac.evaluation.report.charts.svg", lambda *_: b"<svg/>")
