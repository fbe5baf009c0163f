"""The `fit`, `predict` and `advise` commands."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from lambwatch.daemon.cli.options import JsonFlag, start_logging, validate_figure_option
from lambwatch.daemon.cli.replay import ModelKindOption
from lambwatch.daemon.common.text_table import print_on_exit
from lambwatch.daemon.errors import InputError

SavedModelArgument = Annotated[Path, Argument(metavar="MODEL.json", help="A model saved by `lambwatch fit`.")]
IndexPlotOption = Annotated[
    Path | None,
    Option(metavar="FIG.png", help="Plot each index against the state.", callback=validate_figure_option),
]
_MAX_STATES = 200


def fit_table_model(
    table: Annotated[Path, Argument(metavar="TABLE.csv", help="A crack_mm or load_kn column, and indices.")],
    out: Annotated[Path, Option(metavar="MODEL.json", help="The output file for the model.")],
    low: Annotated[Path | None, Option(metavar="TABLE.csv", help="A table of low-fidelity rows.")] = None,
    plot: IndexPlotOption = None,
    model: ModelKindOption = "joint",
    noise_floor_factor: Annotated[
        float | None, Option(metavar="F", help="The noise floor factor of `paper`; 3 by default.")
    ] = None,
    target: Annotated[
        Literal["crack_mm", "load_kn"] | None,
        Option(help="What to estimate. The default is the crack, unless only the load varies."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Fit a model to your own table of indices."""
    from lambwatch.daemon.analysis.index_tables.csv_io import read_index_table
    from lambwatch.daemon.analysis.index_tables.fit_options import FitOptions
    from lambwatch.daemon.analysis.index_tables.formatting import format_fit_summary
    from lambwatch.daemon.analysis.index_tables.model import TableModel
    from lambwatch.daemon.analysis.index_tables.serialization import save_model
    from lambwatch.daemon.common.output_files import check_outputs

    if noise_floor_factor is not None and model != "paper":
        raise InputError(
            "--noise-floor-factor belongs to --model paper; the joint model fits its own scatter"
        )
    check_outputs([out, plot], [table, low])
    rows = read_index_table(table, low)
    factor = FitOptions.noise_floor_factor if noise_floor_factor is None else noise_floor_factor
    table_model = TableModel.fit(rows, FitOptions(model, target or rows.get_default_target(), factor))
    save_model(out, table_model)
    with print_on_exit(_format_results([format_fit_summary(table_model, rows)], as_json)):
        if plot:
            from lambwatch.daemon.analysis.index_tables.plots import plot_model

            plot_model(plot, table_model, rows)


def predict_states(
    model: SavedModelArgument,
    table: Annotated[Path | None, Argument(metavar="[TABLE.csv]", help="Indices of unknown state.")] = None,
    at: Annotated[
        list[str] | None,
        Option(metavar="STATES", help="Predict the indices at these states: 2,4.5 or, with loads, 2:10."),
    ] = None,
    specimen: Annotated[
        str, Option(metavar="NAME", help="The specimen for --at, if there are several.")
    ] = "",
    plot: IndexPlotOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Estimate each row's state from its indices, or the indices at given states."""
    from lambwatch.daemon.analysis.index_tables import formatting
    from lambwatch.daemon.analysis.index_tables.csv_io import read_index_table
    from lambwatch.daemon.analysis.index_tables.index_method import check_method
    from lambwatch.daemon.analysis.index_tables.prediction import estimate_states
    from lambwatch.daemon.analysis.index_tables.serialization import load_model
    from lambwatch.daemon.common.output_files import check_outputs

    start_logging("WARNING")
    if (table is None) == (not at):
        raise InputError("give either a table of indices or --at")
    if table and specimen:
        raise InputError("--specimen is for --at; a table names its specimens in a 'specimen' column")
    check_outputs([plot], [model, table])
    table_model, rows, predictions = load_model(model), None, []
    if table:
        rows = read_index_table(table, index_names=table_model.index_names)
        if not (rows := rows.take(~rows.is_low_fidelity)):
            raise InputError(f"{table}: every row is of low fidelity, so there is nothing to estimate")
        check_method(rows, table_model.options.index_method)
        predictions = list(estimate_states(table_model, rows))
        formatting.warn_about_table_mismatch(table_model, rows)
        text = _format_results(
            (formatting.format_prediction(table_model, rows, prediction) for prediction in predictions),
            as_json,
        )
    else:
        text = _format_results(
            formatting.format_predicted_indices(table_model, _parse_states("--at", at or []), specimen),
            as_json,
        )
    with print_on_exit(text):
        if plot:
            from lambwatch.daemon.analysis.index_tables.plots import plot_model

            plot_model(plot, table_model, None, rows, predictions, specimen)


def print_suggested_states(
    model: SavedModelArgument,
    criterion: Annotated[
        Literal["variance_reduction", "l2", "max_variance", "ucb", "ei", "random"],
        Option(
            metavar="NAME",
            help="variance_reduction, or one of the paper's: l2, max_variance, ucb, ei and random.",
        ),
    ] = "variance_reduction",
    candidates: Annotated[
        list[str] | None,
        Option(metavar="STATES", help="The candidate states, as in 3,6,25; by default the whole range."),
    ] = None,
    reference: Annotated[
        Path | None, Option(metavar="MODEL.json", help="For l2: a model fitted to more states.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="The seed of the `random` criterion.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Suggest the next state to simulate and the next state to measure."""
    from lambwatch.daemon.analysis.index_tables.active_learning import suggest_next_states
    from lambwatch.daemon.analysis.index_tables.formatting import format_suggestion
    from lambwatch.daemon.analysis.index_tables.serialization import load_model

    table_model, candidate_states = load_model(model), _parse_states("--candidates", candidates or [])
    if any(
        len(state) > 1 or (table_model.options.target == "crack_mm" and state[0] < 0)
        for state in candidate_states
    ):
        raise InputError(f"--candidates: each must be one possible value of {table_model.options.target}")
    suggested_states = suggest_next_states(
        table_model,
        criterion,
        candidates=sorted(state[0] for state in candidate_states),
        reference=load_model(reference) if reference else None,
        seed=seed,
    )
    print(_format_results(map(format_suggestion, suggested_states), as_json))


def _parse_states(option: str, texts: list[str]) -> list[list[float]]:
    try:
        states = [[float(part) for part in state.split(":")] for text in texts for state in text.split(",")]
    except ValueError:
        states = [[math.nan]]
    if len(states) > _MAX_STATES or not all(abs(value) < 1e15 for state in states for value in state):
        raise InputError(f"{option} takes up to {_MAX_STATES} numbers with commas between them, as in 2,4.5")
    return states


def _format_results(results: Iterable[tuple[dict[str, Any], str]], as_json: bool) -> str:
    return "\n".join(json.dumps(fields) if as_json else text for fields, text in results)
