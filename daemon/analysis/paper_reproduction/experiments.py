"""Runs the multi-fidelity paper's three tasks. No model is scored on a state that it was trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from lambwatch.daemon.analysis.index_tables.table import IndexTable
from lambwatch.daemon.analysis.paper_reproduction.cases import ExperimentCase
from lambwatch.daemon.analysis.paper_reproduction.scoring import (
    JOINT_MODEL,
    PAPER_MODEL,
    STANDARD_GP,
    ModelTrial,
    run_trial,
    score_learning_step,
)
from lambwatch.models.gp import MultiFidelityGP, Settings
from lambwatch.models.gp.active import Criterion, Strategy, learn

_CRITERIA: tuple[Criterion, ...] = ("l2", "max_variance", "ucb", "ei", "variance_reduction")
_RANDOM_DRAW_COUNT = 10


@dataclass(frozen=True)
class ExperimentPlan:
    """The training sets of one case.

    Attributes:
        fixed_states: The measured states of task 1.
        simulation_counts: The numbers of simulated states in task 1.
        measured_state_sets: The sets of measured states in task 2.
        baseline_state_sets: The sets for the standard GP in task 3. Active learning starts from the first.
        learning_step_count: The number of simulations that active learning adds.
    """

    fixed_states: Sequence[float]
    simulation_counts: Sequence[int]
    measured_state_sets: Sequence[Sequence[float]]
    baseline_state_sets: Sequence[Sequence[float]]
    learning_step_count: int


PLANS = {
    "crack": ExperimentPlan(
        fixed_states=(0, 2, 20),
        simulation_counts=(0, 2, 4, 6, 8),
        measured_state_sets=(
            (0, 2, 6, 8, 14, 16, 18, 20),
            (0, 6, 14, 16, 18, 20),
            (0, 6, 16, 18, 20),
            (0, 16, 18, 20),
            (0, 16, 20),
        ),
        baseline_state_sets=((0, 20), (0, 10, 20), (0, 6, 14, 20)),
        learning_step_count=8,
    ),
    "load": ExperimentPlan(
        fixed_states=(0, 20),
        simulation_counts=(0, 2, 5, 10, 15, 30),
        measured_state_sets=((0, 5, 10, 15, 20), (0, 5, 15, 20), (0, 10, 20), (0, 20)),
        baseline_state_sets=((0, 20), (0, 10, 20), (0, 5, 15, 20)),
        learning_step_count=15,
    ),
}


def run_fixed_high_fidelity_task(
    case: ExperimentCase, plan: ExperimentPlan, seed: int
) -> Iterator[ModelTrial]:
    """Task 1: keep the measurements fixed, and add simulations in a random order."""
    pool = case.get_low_fidelity(plan.fixed_states)
    order = np.random.default_rng(seed).permutation(len(pool))
    yield run_trial(case, 1, STANDARD_GP, plan.fixed_states, pool)
    for simulation_count in plan.simulation_counts:
        for model in (PAPER_MODEL, JOINT_MODEL):
            yield run_trial(case, 1, model, plan.fixed_states, pool.take(order[:simulation_count]))


def run_constant_total_task(case: ExperimentCase, plan: ExperimentPlan, seed: int) -> Iterator[ModelTrial]:
    """Task 2: replace each state that is not measured with its simulation, if there is one."""
    for measured_states in plan.measured_state_sets:
        pool = case.get_low_fidelity(measured_states)
        simulations = pool.take(
            np.isin(pool.get_state_values(case.target), case.list_other_states(measured_states))
        )
        for model in (STANDARD_GP, PAPER_MODEL, JOINT_MODEL):
            yield run_trial(case, 2, model, measured_states, simulations)


def run_active_learning_task(case: ExperimentCase, plan: ExperimentPlan, seed: int) -> Iterator[ModelTrial]:
    """Task 3: run Algorithm 1 with each criterion, then the joint model with the default criterion."""
    measured_states = plan.baseline_state_sets[0]
    pool = case.get_low_fidelity(measured_states)
    test_states = case.list_other_states([state for states in plan.baseline_state_sets for state in states])
    for states in plan.baseline_state_sets:
        yield run_trial(case, 3, STANDARD_GP, states, pool, test_states)

    def fit_high_fidelity_gp(states: Sequence[float], settings: Settings) -> MultiFidelityGP:
        table = case.select_high_fidelity(states)
        return MultiFidelityGP.fit(
            None, None, table.get_state_values(case.target), table.values, settings=settings
        )

    def select_simulations(
        settings: Settings, strategy: Strategy
    ) -> Iterator[tuple[MultiFidelityGP, IndexTable]]:
        """Yield the GP and the simulations selected so far, after each step."""
        initial_gp, selected_indices = fit_high_fidelity_gp(measured_states, settings), []
        steps = learn(
            initial_gp, pool.get_state_values(case.target), pool.values, strategy=strategy, over=case.states
        )
        for step in islice(steps, plan.learning_step_count):
            selected_indices.append(step.index)
            yield step.model, pool.take(np.array(selected_indices))

    # As in the paper, the reference of the L2 criterion is trained on every state, including held-out ones.
    reference = fit_high_fidelity_gp(case.states, Settings.paper())
    strategies = [Strategy(criterion=criterion, reference=reference) for criterion in _CRITERIA]
    strategies += [
        Strategy(criterion="random", seed=seed * _RANDOM_DRAW_COUNT + draw_index)
        for draw_index in range(_RANDOM_DRAW_COUNT)
    ]
    for strategy in strategies:
        for gp, simulations in select_simulations(Settings.paper(), strategy):
            trial = score_learning_step(case, gp, measured_states, simulations, test_states)
            yield replace(trial, criterion=strategy.criterion, draw_index=strategy.seed % _RANDOM_DRAW_COUNT)
    for _, simulations in select_simulations(Settings(), Strategy()):
        trial = run_trial(case, 3, JOINT_MODEL, measured_states, simulations, test_states)
        yield replace(trial, criterion=Strategy.criterion)


TASKS = (run_fixed_high_fidelity_task, run_constant_total_task, run_active_learning_task)


def count_trials(plan: ExperimentPlan) -> int:
    """Return the total number of trials that the three tasks yield."""
    learning_run_count = len(_CRITERIA) + _RANDOM_DRAW_COUNT + 1
    task_3_count = len(plan.baseline_state_sets) + plan.learning_step_count * learning_run_count
    return 1 + 2 * len(plan.simulation_counts) + 3 * len(plan.measured_state_sets) + task_3_count
