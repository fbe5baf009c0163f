"""Plots the trials of each task: three regressions above three panels of metrics."""

from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lambwatch.daemon.analysis.index_tables.plots import AXIS_LABELS, draw_band, draw_rows
from lambwatch.daemon.analysis.paper_reproduction.scoring import (
    JOINT_MODEL,
    PAPER_MODEL,
    STANDARD_GP,
    ModelTrial,
    get_plot_states,
)
from lambwatch.daemon.common.plotting import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    SKY,
    plot_panels,
    set_plain_log_ticks,
)

_MODEL_COLOURS = {STANDARD_GP: ORANGE, PAPER_MODEL: PURPLE, JOINT_MODEL: GREEN}
_MODEL_LABELS = {STANDARD_GP: "standard GP", PAPER_MODEL: "paper's model", JOINT_MODEL: "joint model"}
_CRITERION_COLOURS = {
    "l2": RED,
    "max_variance": BLUE,
    "ucb": PURPLE,
    "ei": SKY,
    "variance_reduction": "black",
    "random": "#aaaaaa",
}
_METRIC_LABELS = {
    "rmse": "index RMSE",
    "r2": "R\N{SUPERSCRIPT TWO}",
    "coverage": "coverage of the 95% interval",
}


def plot_fixed_high_fidelity_task(path: Path, trials: Sequence[ModelTrial]) -> None:
    """Save the figure of task 1."""
    with plot_panels(path, _format_title(trials, "task 1: fixed measurements, more simulations"), 6) as axes:
        for panel, model in zip(axes, _MODEL_COLOURS, strict=False):
            _draw_regression(panel, _select_trials(trials, model)[-1])
        _draw_metrics(axes[3:], trials, lambda trial: len(trial.low_fidelity_table), "simulated states")


def plot_constant_total_task(path: Path, trials: Sequence[ModelTrial]) -> None:
    """Save the figure of task 2."""
    with plot_panels(path, _format_title(trials, "task 2: simulations replace measurements"), 6) as axes:
        for panel, model in zip(axes, _MODEL_COLOURS, strict=False):
            _draw_regression(panel, _select_trials(trials, model)[-2])
        _draw_metrics(axes[3:], trials, lambda trial: len(trial.measured_states), "measured states")


def plot_active_learning_task(path: Path, trials: Sequence[ModelTrial]) -> None:
    """Save the figure of task 3."""
    runs: dict[tuple[str, str, int], list[ModelTrial]] = {}
    for trial in trials:
        if trial.criterion:
            runs.setdefault((trial.model, trial.criterion, trial.draw_index), []).append(trial)
    with plot_panels(path, _format_title(trials, "task 3: active learning"), 6) as axes:
        for panel, trial in zip(axes, runs[PAPER_MODEL, "ucb", 0][1:6:2], strict=False):
            _draw_regression(panel, trial, " by UCB")
        random_panel, criterion_panel, coverage_panel = axes[3:]
        for (model, criterion, _), run in runs.items():
            colour = GREEN if model == JOINT_MODEL else _CRITERION_COLOURS[criterion]
            panel, zorder = (random_panel, 2) if criterion == "random" else (criterion_panel, 3)
            counts = [len(trial.low_fidelity_table) for trial in run]
            panel.plot(
                counts,
                [trial.rmse for trial in run],
                c=colour,
                lw=1.1,
                label=f"{_MODEL_LABELS[model]}, {criterion}",
            )
            coverage_panel.plot(counts, [trial.coverage for trial in run], c=colour, lw=1.1, zorder=zorder)
        for panel, title in ((random_panel, "random selection"), (criterion_panel, "selection by criterion")):
            for trial, style in zip(_select_trials(trials, STANDARD_GP), (":", "--", "-."), strict=False):
                panel.axhline(
                    trial.rmse, c=ORANGE, ls=style, label=f"standard GP, {len(trial.measured_states)} states"
                )
            panel.set(title=title, yscale="log")
            _configure_metric_axes(panel, "rmse", "simulated states")
        criterion_panel.sharey(random_panel)
        criterion_panel.autoscale(axis="y")
        _configure_metric_axes(coverage_panel, "coverage", "simulated states")


def _select_trials(trials: Sequence[ModelTrial], model: str) -> list[ModelTrial]:
    return [trial for trial in trials if trial.model == model]


def _draw_regression(panel: Axes, trial: ModelTrial, title_suffix: str = "") -> None:
    case, simulations = trial.case, trial.low_fidelity_table
    training_table = case.select_high_fidelity(trial.measured_states)
    if simulations:
        training_table = training_table.with_low_fidelity_rows(simulations)
    test_table = case.select_high_fidelity(case.list_other_states(trial.measured_states))
    column = training_table.index_names.index(case.plotted_index)
    mean, half_width = trial.band
    draw_band(
        panel,
        get_plot_states(case),
        mean,
        half_width,
        _MODEL_LABELS[trial.model],
        _MODEL_COLOURS[trial.model],
    )
    draw_rows(
        panel,
        training_table.get_state_values(case.target),
        training_table.values[:, column],
        training_table.is_low_fidelity,
    )
    panel.plot(
        test_table.get_state_values(case.target),
        test_table.values[:, column],
        "x",
        c=RED,
        ms=3,
        mew=0.6,
        label="held out",
    )
    title = f"{len(trial.measured_states)} measured and {len(simulations)} simulated states{title_suffix}"
    panel.set(title=title, xlabel=AXIS_LABELS[case.target], ylabel=case.plotted_index)


def _draw_metrics(
    axes: Sequence[Axes], trials: Sequence[ModelTrial], get_x: Callable[[ModelTrial], int], x_label: str
) -> None:
    for panel, metric in zip(axes, _METRIC_LABELS, strict=True):
        for model, colour in _MODEL_COLOURS.items():
            model_trials = _select_trials(trials, model)
            values = [getattr(trial, metric) for trial in model_trials]
            if len(values) == 1:
                panel.axhline(values[0], c=colour, ls="--")
            else:
                panel.plot([get_x(trial) for trial in model_trials], values, "o-", c=colour, ms=3)
        _configure_metric_axes(panel, metric, x_label)


def _configure_metric_axes(panel: Axes, metric: str, x_label: str) -> None:
    panel.set(xlabel=x_label, ylabel=_METRIC_LABELS[metric])
    panel.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    if metric == "coverage":
        panel.axhline(0.95, c=GREY, lw=0.7, ls=":")
        panel.set_ylim(0, 1.03)
    elif panel.get_yscale() == "log":
        set_plain_log_ticks(panel.yaxis, (1, 2, 5))


def _format_title(trials: Sequence[ModelTrial], task_title: str) -> str:
    return (
        f"SIMULATED {trials[0].case.name} case, {task_title}. Metrics are for held-out states, on all paths"
    )
