"""Plots a measured strain field, and the bar's cross-section with the estimated crack."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from scipy.spatial import KDTree

from lambwatch.daemon.common.plotting import GREY, RED, plot_panels
from lambwatch.models.hidden_crack.bar import Bar
from lambwatch.models.hidden_crack.reference.nodal_problem import NodalCrack
from lambwatch.models.hidden_crack.result import CrackEstimate, Outline
from lambwatch.models.hidden_crack.strain_field import StrainField

MAX_PLOTTED_FIELDS = 24

_MAX_TITLE_LENGTH, _MAX_REASON_COLUMNS = 40, 30


def plot_crack_estimates(
    path: Path, bar: Bar, rows: Sequence[tuple[str, str, StrainField, CrackEstimate | NodalCrack]]
) -> None:
    """Save a figure with two panels for each (file name, result title, field, estimate) in `rows`."""
    title = f"Hidden crack estimates for a bar {bar.width_mm:g} mm wide and {bar.thickness_mm:g} mm thick"
    with plot_panels(path, title, 2 * len(rows), columns=2) as axes:
        for index, (file_name, result_title, field, estimate) in enumerate(rows):
            draw_strain_field(axes[2 * index], file_name, field)
            draw_cross_section(axes[2 * index + 1], bar, result_title, estimate)


def draw_strain_field(panel: Axes, title: str, field: StrainField) -> None:
    """Draw the strain change on the observed face."""
    valid_field = field.select_points(np.isfinite(field.microstrain))
    colour_limit = max(float(np.quantile(np.abs(valid_field.microstrain), 0.995)), 1.0)
    # Nearest-neighbour interpolation works for any point layout, and leaves missing points blank.
    tree = KDTree(np.column_stack([valid_field.x_mm, valid_field.z_mm]))
    pitch_mm = float(np.median(tree.query(tree.data, [4])[0]))
    x_mm, z_mm = np.linspace(tree.mins - pitch_mm / 2, tree.maxes + pitch_mm / 2, 250).T
    distances_mm, nearest_indices = tree.query(np.stack(np.meshgrid(x_mm, z_mm), axis=-1))
    values = np.where(distances_mm <= 0.75 * pitch_mm, valid_field.microstrain[nearest_indices], np.nan)
    image = panel.pcolormesh(
        x_mm, z_mm, values, cmap="RdBu_r", vmin=-colour_limit, vmax=colour_limit, rasterized=True
    )
    panel.figure.colorbar(image, ax=panel, label="strain change (microstrain)")
    if len(title) >= _MAX_TITLE_LENGTH:
        title = f"...{title[3 - _MAX_TITLE_LENGTH :]}"
    panel.set(title=title, xlabel="x (mm)", ylabel="z (mm)")
    panel.grid(visible=False)


def draw_cross_section(panel: Axes, bar: Bar, title: str, estimate: CrackEstimate | NodalCrack) -> None:
    """Draw the bar's cross-section with the estimated crack, or with the detection limit if there is none."""
    panel.fill(
        [0, bar.width_mm, bar.width_mm, 0], np.repeat([0, bar.thickness_mm], 2), fc="0.92", ec=GREY, zorder=0
    )
    if isinstance(estimate, NodalCrack):
        mesh = estimate.mesh
        cracked_cells = np.ma.masked_equal(estimate.is_cracked.reshape(mesh.shape).T, 0)
        panel.pcolormesh(mesh.x_edges_mm, mesh.y_edges_mm, cracked_cells, cmap="Oranges", vmin=0, vmax=1.4)
    else:
        if estimate.probability > 0.5 or estimate.pair_outlines:
            for index, outline in enumerate(estimate.pair_outlines or [estimate.outline]):
                _draw_outline(panel, outline, has_labels=index == 0)
        elif estimate.visible_depth_mm:
            panel.hlines(estimate.visible_depth_mm, 0, bar.width_mm, GREY, "dotted", label="detection limit")
        if estimate.misfit_reason:
            panel.text(
                0.5,
                0.9,
                textwrap.fill(estimate.misfit_reason, _MAX_REASON_COLUMNS),
                ha="center",
                va="top",
                color=RED,
                size=7.5,
                transform=panel.transAxes,
            )
    panel.set(title=title, xlabel="x (mm)", ylabel="depth from back face (mm)")
    panel.set_aspect("equal" if bar.width_mm < 5 * bar.thickness_mm else "auto")
    panel.grid(visible=False)


def _draw_outline(panel: Axes, outline: Outline, *, has_labels: bool) -> None:
    for label, lower_mm, upper_mm, alpha in (
        ("crack front, 95% interval", outline.low_mm, outline.high_mm, 0.2),
        ("crack probability > 50%", 0, outline.depth_mm, 0.6),
    ):
        panel.fill_between(
            outline.x_mm,
            lower_mm,
            upper_mm,
            color=RED,
            alpha=alpha,
            lw=0,
            label=label if has_labels else None,
        )
