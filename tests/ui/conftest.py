import gc
import os

os.environ["QT_QPA_PLATFORM"] = "offscreen"

import pytest

from studio.ui import theme
from studio.ui.window import MainWindow
from tests.ui import driver


@pytest.fixture(scope="session", autouse=True)
def themed(qapp):
    theme.apply(qapp)


@pytest.fixture
def empty_window(qtbot, tmp_path, monkeypatch):
    """A window of laptop size with nothing open. Its file dialogs start in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    gc.disable()  # As in the application: a worker must not be the one to finalise a widget.
    shown = driver.show(MainWindow())
    yield shown
    driver.dispose(shown)
    gc.collect(0)
    gc.enable()


@pytest.fixture
def window(empty_window, gpt2):
    """The window with the GPT-2 example open."""
    driver.open_project(empty_window, gpt2)
    return empty_window
