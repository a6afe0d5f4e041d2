import gc
import os

os.environ["QT_QPA_PLATFORM"] = "offscreen"

import pytest

from studio.ui.widgets import theme
from studio.ui.window import MainWindow
from tests.ui import driver


@pytest.fixture(scope="session", autouse=True)
def themed(qapp):
    theme.apply(qapp)
    yield
    qapp.clipboard().clear()  # The offscreen platform would free its content after Python has ended.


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


@pytest.fixture
def launch(qapp, home, tmp_path, monkeypatch):
    """Makes windows that share preferences and autosaves, as runs of the program do."""
    monkeypatch.chdir(tmp_path)
    gc.disable()
    shown = []
    yield lambda: shown.append(driver.show(MainWindow(home))) or shown[-1]
    for each in shown:
        driver.dispose(each)
    theme.apply(qapp, theme.LIGHT)
    gc.collect(0)
    gc.enable()
