import os
import random
import shutil
from types import SimpleNamespace

import pytest
from hypothesis import settings
from proteins import UBIQUITIN, informed_prediction, ubiquitin

import eigenfold_plugin as ef
from eigenfold_plugin.generators import registry as plugins

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
FRESH_SEEDS = random.Random()


def pytest_runtest_setup(item):
    FRESH_SEEDS.seed(item.name)


@pytest.fixture(scope="session", autouse=True)
def repeatable():
    """A job that is given no seed draws the same one in each run of its test."""
    with pytest.MonkeyPatch.context() as patch:
        source = SimpleNamespace(randbits=FRESH_SEEDS.getrandbits)
        patch.setattr("eigenfold_plugin.generators.settings.secrets", source)
        yield


@pytest.fixture(scope="session")
def ensemble():
    return ef.generate(UBIQUITIN, 20, seed=0)


@pytest.fixture
def registry(monkeypatch):
    """The installed plugins, in a registry that one test may add to."""
    fresh = plugins.installed.__wrapped__()
    monkeypatch.setattr(plugins, "installed", lambda: fresh)
    return fresh


@pytest.fixture(scope="session")
def sharp():
    return informed_prediction(ubiquitin().trace, 1.0)


@pytest.fixture(scope="session")
def vague():
    return informed_prediction(ubiquitin().trace, 6.0)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keep the tests out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EIGENFOLD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("Chromium and its driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for (
        flag
    ) in "headless disable-gpu disable-background-networking disable-component-update".split():
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver
