"""Plots the displacement, strain and cracks of an image over the reference image."""

import math
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.ticker import MaxNLocator

from lambwatch.daemon.analysis.dic.formatting import format_crack_result
from lambwatch.daemon.common.plotting import RED, create_panel_grid, save_figure, use_plot_style
from lambwatch.drivers.camera import Pixels
from lambwatch.models.dic import Reading, Strain

_MAX_BACKGROUND_PX = 600
_PANEL_COUNT = 6


class FieldPlotter:
    """Plots a series of images. It reuses one figure with fixed margins, because layout is the slow step."""

    def __init__(self, reference: Pixels, mm_per_px: float | None) -> None:
        self._scale = scale = mm_per_px or 1
        self._unit = unit = "px" if mm_per_px is None else "mm"
        height_px, width_px = reference.shape
        extent = -0.5 * scale, (width_px - 0.5) * scale, (height_px - 0.5) * scale, -0.5 * scale
        stride = math.ceil(max(height_px, width_px) / _MAX_BACKGROUND_PX)
        is_tall = height_px > 2 * width_px
        column_count = 2 if width_px > 1.6 * height_px else 3
        with use_plot_style():
            self._figure, self._axes = create_panel_grid(
                _PANEL_COUNT, _PANEL_COUNT if is_tall else column_count, None
            )
            if is_tall:
                self._figure.set_size_inches(15, 5.8)
            width, height = self._figure.get_size_inches()
            self._figure.subplots_adjust(
                left=0.65 / width,
                bottom=0.8 / height,
                right=1 - 0.85 / width,
                top=1 - 0.85 / height,
                wspace=0.6 if is_tall else 0.35,
                hspace=0.2,
            )
            self._overlays = []
            for panel in self._axes:
                panel.imshow(reference[::stride, ::stride], cmap="gray", extent=extent, alpha=0.5)
                overlay = panel.imshow([[0.0]], extent=extent, interpolation="none")
                self._overlays.append(overlay)
                colorbar_axes = panel.inset_axes((1.02, 0, 0.04, 1))
                self._figure.colorbar(
                    overlay, cax=colorbar_axes, ticks=MaxNLocator(6, steps=[1, 2, 5, 10], min_n_ticks=3)
                )
                # With an explicit position for the empty label, matplotlib does not measure the tick labels.
                colorbar_axes.yaxis.set_label_coords(1, 0.5)
                panel.set(xlim=extent[:2], ylim=extent[2:], xlabel=f"x ({unit})", ylabel=f"y ({unit})")
                panel.grid(False)
                # Drawing text takes most of the time, and all panels have the same axes.
                panel.label_outer()

    def save_plot(self, path: Path, strain: Strain, reading: Reading | None, summary: dict[str, Any]) -> None:
        """Save the plot of one image. `summary` is the result of `summarize_image`."""
        field, scale, unit = strain.field, self._scale, self._unit
        strain_unit = f"%, {strain.gauge_px * scale:.3g} {unit} gauge"
        layers = {
            f"u ({unit})": field.u * scale,
            f"v ({unit})": field.v * scale,
            "quality": np.where(field.valid, field.quality, np.nan),
            f"exx ({strain_unit})": 100 * strain.exx,
            f"eyy ({strain_unit})": 100 * strain.eyy,
            f"exy ({strain_unit})": 100 * strain.exy,
        }
        left, right = (field.x[0, [0, -1]] + [-field.step / 2, field.step / 2]) * scale
        top, bottom = (field.y[[0, -1], 0] + [-field.step / 2, field.step / 2]) * scale
        title = ": ".join(filter(None, [Path(summary["image"]).name, format_crack_result(summary)]))
        crack_artists: list[Artist] = []
        with use_plot_style():
            self._figure.suptitle(textwrap.fill(title, 100), wrap=False)
            for panel, overlay, (name, values) in zip(
                self._axes, self._overlays, layers.items(), strict=True
            ):
                low, high = np.nanquantile(values, [0.002, 0.998])
                overlay.set(data=values, extent=(left, right, bottom, top), clim=(low, high))
                # With an explicit y, matplotlib positions the title without measuring every tick label.
                panel.set_title(name, y=1)
                for crack in reading.cracks if reading else ():
                    crack_artists += panel.plot(*crack.path_mm.T, color=RED, linewidth=1.2, label="crack")
                    crack_artists += panel.plot(*crack.tip_mm, "o", color=RED, markersize=4, label="tip")
            if crack_artists:
                crack_artists.append(
                    self._figure.legend(handles=crack_artists[:2], loc="lower center", ncols=2)
                )
            save_figure(self._figure, path)
        for artist in crack_artists:
            artist.remove()
