"""The base of every widget: work off the window's thread, with progress and Cancel."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from magicgui.widgets import Container, Label, ProgressBar, PushButton, Widget
from qtpy.QtCore import QObject, Qt, Signal
from qtpy.QtWidgets import QApplication, QScrollArea, QSizePolicy, QWidget

from napari_deblur.widgets.controls import plain_label, row
from napari_deblur.widgets.loading import load_numerics

if TYPE_CHECKING:
    import napari

    from napari_deblur.api.progress import Callback, Progress

Work = Callable[["Callback"], Any]


class Cancelled(Exception):
    pass


class Relay(QObject):
    """Carries calls from the working thread to the window's."""

    called = Signal(object)

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.called.connect(self._call, Qt.ConnectionType.QueuedConnection)

    def _call(self, function: Callable[[], None]) -> None:
        function()


class TaskWidget(QScrollArea):
    """A column of controls with a button that runs `prepare`'s work and hands it to `finish`.

    Scripts set the controls' values, call `run`, and then `wait`. `status` shows the outcome,
    and `error` holds the message of a run that failed.
    """

    def __init__(self, viewer: napari.Viewer, action: str, tooltip: str) -> None:
        super().__init__()
        self.viewer = viewer
        self.error: str | None = None
        self.run_button = PushButton(text=action, tooltip=tooltip)
        self.cancel_button = PushButton(
            text="Cancel", enabled=False, tooltip="Stop, and leave the layers as they were."
        )
        self.progress = ProgressBar(max=1000, visible=False, tooltip="How far the run is.")
        self.status: Label = plain_label()
        self.run_button.clicked.connect(self.run)
        self.cancel_button.clicked.connect(self.cancel)
        self._relay = Relay(self)
        self._stop = threading.Event()
        self._busy = False
        self._next: Callable[[], None] | None = None
        self._next_passing = False
        stop = self._stop
        self.destroyed.connect(lambda: stop.set())

    def lay_out(self, above: Sequence[Widget], below: Sequence[Widget] = ()) -> None:
        buttons = row(self.run_button, self.cancel_button)
        self.column = Container(
            widgets=[*above, buttons, self.progress, self.status, *below], labels=False
        )
        self.column.margins = (4, 4, 4, 4)
        self.column.native.layout().setSpacing(4)
        self.column.native.layout().addStretch()
        self.setWidget(self.column.native)
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.setMinimumWidth(320)

    @property
    def busy(self) -> bool:
        return self._busy

    def prepare(self) -> Work:
        """Read the controls, and return the work to do with them."""
        raise NotImplementedError

    def finish(self, outcome: Any) -> str:
        """Show the work's outcome, and say what was done."""
        raise NotImplementedError

    def show_progress(self, update: Progress) -> None:
        self.progress.value = round(1000 * update.fraction)
        self.status.value = f"{update.stage}…"

    def clean_up(self) -> None:
        """Take away whatever a run has shown on its way."""

    def run(self) -> None:
        self.start(self.prepare, self.finish)

    def cancel(self) -> None:
        self._next = None
        if self._busy:
            self._stop.set()

    def wait(self) -> None:
        """Return when the work is done, keeping the window alive meanwhile."""
        while self._busy:
            QApplication.processEvents()
            time.sleep(0.005)

    def start(
        self, prepare: Callable[[], Work], finish: Callable[[Any], str], *, passing: bool = False
    ) -> None:
        """Begin, unless a run is under way. `passing` work, a preview, lets other work follow."""
        if self._busy:
            if self.run_button.enabled and not (passing and self._next and not self._next_passing):
                self._next, self._next_passing = (
                    lambda: self.start(prepare, finish, passing=passing),
                    passing,
                )
            return
        self.error = None
        try:
            work = prepare()
        except (ValueError, OSError) as error:
            self.status.value = self.error = str(error)
            return
        self._stop.clear()
        self._set_busy(True, passing)
        threading.Thread(
            target=self._work, args=(work, finish, passing), name="napari-deblur"
        ).start()

    def _set_busy(self, busy: bool, passing: bool = False) -> None:
        self._busy = busy
        self.run_button.enabled = passing or not busy
        self.cancel_button.enabled = busy
        self.progress.visible = busy and not passing
        self.progress.value = 0

    def _work(self, work: Work, finish: Callable[[Any], str], passing: bool) -> None:
        shown = time.monotonic() if passing else 0.0

        def report(update: Progress) -> None:
            nonlocal shown
            if self._stop.is_set() or not threading.main_thread().is_alive():
                raise Cancelled
            if update.psf is not None or time.monotonic() - shown > 0.2:
                shown = time.monotonic()
                self._send(lambda: None if self._stop.is_set() else self.show_progress(update))

        outcome = problem = None
        try:
            load_numerics()
            outcome = work(report)
        except Cancelled:
            pass
        except (ValueError, OSError, MemoryError) as error:
            problem = (
                str(error) or "There is not enough memory. Close other programs, or crop the image."
            )
        except Exception as error:
            logging.getLogger(__name__).exception("The run failed.")
            problem = f"The run failed: {error}"
        self._send(lambda: self._end(finish, outcome, problem))

    def _send(self, function: Callable[[], None]) -> None:
        try:
            self._relay.called.emit(function)
        except RuntimeError:  # The widget was closed.
            self._stop.set()

    def _end(self, finish: Callable[[Any], str], outcome: Any, problem: str | None) -> None:
        try:
            self.clean_up()
            if self._stop.is_set():
                self.status.value = "Cancelled."
            elif problem:
                self.status.value = self.error = problem
            else:
                self.status.value = finish(outcome)
        finally:
            self._set_busy(False)
        following, self._next = self._next, None
        if following:
            following()

    def event(self, event: Any) -> bool:
        # Closing the dock takes the widget out of it without deleting it.
        if event.type() == event.Type.Close or (
            event.type() == event.Type.ParentChange and self.parent() is None
        ):
            self.cancel()
        return bool(super().event(event))
