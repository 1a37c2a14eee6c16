"""`examples/test_service.py`, run as a user's project would run it."""

import shutil

import pytest

from .support import FOLDER, python


@pytest.mark.parametrize(
    ("option", "summary"),
    [
        ("--streamsched-seed=7", "8 passed in"),
        ("--streamsched-device=cpu", "2 passed, 6 skipped in"),
    ],
)
def test_the_file_passes_with_only_the_plugin(tmp_path, monkeypatch, option, summary):
    shutil.copy(FOLDER / "test_service.py", tmp_path)
    # Named, so that this also works in a checkout that is not installed.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    plugins = ["-p", "anyio.pytest_plugin", "-p", "streamsched._pytest_plugin"]
    result = python("-m", "pytest", "-q", "-Werror", *plugins, option, cwd=tmp_path)
    assert summary in result.stdout
