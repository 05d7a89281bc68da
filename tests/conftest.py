"""Fixtures for every pytest file, and the collector of FileCheck files.

The build under test is the folder that GRADFUSE_BUILD_DIR names, or else build/.
"""

import collections
import os
import sys

import pytest
from harness import BUILD, CORPUS, ROOT, Command, FileCheckFile, has_run_lines

PACKAGE = ROOT / "capi" / "python"
sys.path.insert(0, str(PACKAGE))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PACKAGE), os.getenv("PYTHONPATH")]))
os.environ["PATH"] = os.pathsep.join([str(BUILD), os.environ["PATH"]])
os.environ["GRADFUSE_BUILD_DIR"] = str(BUILD)
os.environ.setdefault("GRADFUSE_LIBRARY", str(BUILD / "libgradfuse.so"))

# A sanitizer's runtime is preloaded for Python alone. The command has its own, and finds leaks.
if os.environ.pop("GRADFUSE_PRELOAD", None):
    del os.environ["LD_PRELOAD"], os.environ["LSAN_OPTIONS"]

# These need PyTorch, so pytest collects them only when they are named.
collect_ignore = ["python/pytorch"]


def pytest_configure(config):
    config.addinivalue_line("markers", "long: left out where GRADFUSE_TEST_QUICK is set, as in CI")


def pytest_collection_modifyitems(items):
    """GRADFUSE_TEST_CASES is the most cases to run of one test, evenly spread."""
    if os.getenv("GRADFUSE_TEST_QUICK"):
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    if most := int(os.getenv("GRADFUSE_TEST_CASES") or 0):
        tests = collections.defaultdict(list)
        for item in items:
            tests[item.nodeid.partition("[")[0]].append(item)
        kept = {cases[i * len(cases) // most] for cases in tests.values() for i in range(most)}
        items[:] = [item for item in items if item in kept]


def pytest_collect_file(parent, file_path):
    if file_path.suffix in (".gf", ".rules") and has_run_lines(file_path):
        return FileCheckFile.from_parent(parent, path=file_path)
    return None


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """No test reads or fills the user's own disk cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADFUSE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


@pytest.fixture(scope="session")
def corpus():
    """The folders of oneDNN's graph files."""
    if not CORPUS:
        pytest.skip("GRADFUSE_GRAPH_CORPUS is not set")
    return CORPUS


@pytest.fixture
def gradfuse(tmp_path):
    """The command, run in the test's own folder."""
    return Command(tmp_path)
