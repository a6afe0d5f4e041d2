"""Starting Qt, with a window or without one."""

import os
import signal
import sys
from typing import TYPE_CHECKING

from studio.formats.io.files import home_folder
from studio.model.errors import InputError
from studio.workflow.open.examples import DEFAULT_EXAMPLE
from studio.workflow.open.request import Request

if TYPE_CHECKING:
    from PySide6.QtWidgets import QApplication

    from studio.ui.window import MainWindow


def application(platform: str | None = None) -> "QApplication":
    try:
        from PySide6.QtWidgets import QApplication
    except ImportError as error:
        raise InputError(
            f"Qt cannot be loaded ({error}). The README lists the system libraries that it needs."
        ) from error
    from studio.ui.widgets import theme

    running = QApplication.instance()
    if isinstance(running, QApplication):
        return running
    created = QApplication(["partition-studio", *(["-platform", platform] if platform else [])])
    created.setApplicationName("Partition Studio")
    theme.apply(created)
    return created


def offscreen_application() -> None:
    """For painting images. Only on Linux does the usual platform need a display."""
    application("offscreen" if sys.platform.startswith("linux") else None)


def check_display() -> None:
    if sys.platform.startswith("linux") and not any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))
    ):
        raise InputError("there is no display for the window; 'partition-studio run FILE' works without one.")


def show_window(request: Request) -> int:
    check_display()
    app = application()
    from studio.ui.core.interpreter import share_interpreter, share_one_heap
    from studio.ui.core.worker import explain
    from studio.ui.jobs.files import has_options
    from studio.ui.window import MainWindow
    from studio.workflow.warm_up import compiling_aside

    share_one_heap()
    with compiling_aside():
        window = MainWindow(home_folder())
        share_interpreter(window.document)
        window.show_as_last_time()
        app.processEvents()  # Paint before the worker begins to compete for the interpreter.
        if request.files:
            window.files.open(request)
        else:
            window.files.open_example(DEFAULT_EXAMPLE, request) if has_options(request) else window.resume()
        window.autosave.offer()
        sys.excepthook = lambda kind, error, trace: window.banner.show_error(f"That did not work: {explain(error)}")
        _end_gracefully(app, window)
        status = app.exec()
    if window.left_work_behind:
        os._exit(status)  # Tearing the interpreter down under a running job could crash.
    return status


def _end_gracefully(app: "QApplication", window: "MainWindow") -> None:
    """Ctrl+C asks, like closing. When the system ends the program, nobody is there to ask."""
    from PySide6.QtCore import QTimer

    def end() -> None:
        window.autosave.leave_for_next_time()
        window.close_without_asking()

    # A handler runs between any two lines, such as in the middle of a paint.
    signal.signal(signal.SIGINT, lambda *_: QTimer.singleShot(0, window, window.close))
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) is not signal.SIG_IGN:  # As by nohup.
            signal.signal(number, lambda *_: QTimer.singleShot(0, window, end))
    app.commitDataRequest.connect(lambda _: window.autosave.flush())
