"""The look that all pyqtgraph plots share."""

from typing import Any

from studio.ui import theme


def dress(view: Any, plot: Any, legend: Any = None) -> None:
    """A still plot in the theme's colours. Call it again when the theme changes."""
    colors = theme.now()
    view.setBackground(colors.paper)
    plot.setMouseEnabled(False, False)
    plot.hideButtons()
    for side in ("bottom", "left"):
        axis = plot.getAxis(side)
        axis.setPen(colors.muted)
        axis.setTextPen(colors.muted)
        axis.setTickFont(theme.font(11))
        axis.enableAutoSIPrefix(False)
    if legend is not None:
        legend.setLabelTextColor(colors.ink)
        legend.setBrush(theme.translucent(colors.paper, 0.85))
