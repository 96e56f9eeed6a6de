"""A small line plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from magicgui.widgets import Container, Widget
from qtpy.QtCore import QPointF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from napari_deblur.widgets.controls import column

COLOURS = ("#9a9a9a", "#2f8fe8")


class Plot(QWidget):
    """Up to two lines, the last one blue. `box` is what goes into a layout."""

    def __init__(self, tooltip: str) -> None:
        super().__init__()
        self.title = ""
        self.lines: Sequence[Any] = ()
        self.setFixedHeight(110)
        self.setToolTip(tooltip)
        self.box: Container[Widget] = column(visible=False)
        self.box.native.layout().addWidget(self)

    def draw(self, title: str, *lines: Any) -> None:
        self.title, self.lines = title, [np.asarray(line, dtype=float) for line in lines]
        self.box.visible = len(self.lines[0]) > 1
        self.update()

    def paintEvent(self, _: Any) -> None:
        if not self.lines or len(self.lines[0]) < 2:
            return
        low, high = np.min(self.lines), np.max(self.lines)
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.drawText(
            self.rect(), Qt.AlignmentFlag.AlignLeft, f"{self.title} ({low:.3g} to {high:.3g})"
        )
        for colour, line in zip(COLOURS[-len(self.lines) :], self.lines, strict=True):
            xs = np.linspace(2, self.width() - 2, len(line))
            ys = np.interp(line, [low, high], [self.height() - 3, 22])
            painter.setPen(QPen(QColor(colour), 1.3))
            painter.drawPolyline(QPolygonF([QPointF(x, y) for x, y in zip(xs, ys, strict=True)]))
        painter.end()
