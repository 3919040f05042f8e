"""The plugin interfaces."""

from collections.abc import Callable
from dataclasses import dataclass

from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.status import Reason
from extender.util.arrays import Floats, Ints


@dataclass(slots=True)
class Score:
    """A value per node. Higher is better, and a later scorer only breaks an earlier scorer's ties."""

    values: Floats | Ints
    reason: Reason | None = None  # if set, recorded for the nodes that score below the chosen node
    terms: Floats | None = None  # the rows that sum to `values`; only the priority formula has them


@dataclass(slots=True)
class DelegatedScore:
    """A prediction of the score that kube-scheduler's own plugins will give. It outranks every Score."""

    # Scores these node indexes, given that kube-scheduler receives only them.
    score_nodes: Callable[[Ints], Floats]
    # Equal for nodes that kube-scheduler must score equally. None if the prediction may be wrong.
    equivalence_classes: Ints | None
    reason: Reason


class KeepTies:
    """Later scorers only order the nodes. kube-scheduler receives all that tie on the earlier ones."""


# Narrows `state.feasible`.
type Filter = Callable[[CycleState], None]
# Returns None if it does not apply to the pod.
type Scorer = Callable[[CycleState], Score | DelegatedScore | KeepTies | None]
