"""Orders a group's slots so that members with consecutive indexes are adjacent in the topology."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice

from extender.cache.groups import Group
from extender.model.member_rank import LEADER_INDEX, MemberRank
from extender.model.pod import PodSignature
from extender.scheduler.framework.cycle_state import CycleState
from extender.util.arrays import Ints


@dataclass(slots=True)
class MemberRanks:
    own: MemberRank
    placed: dict[MemberRank, int]  # the node index of each
    unplaced: list[MemberRank]  # sorted; includes `own` and the uncreated members


def collect_ranks(
    state: CycleState, group: Group, anchor_counts: Ints, signature: PodSignature | None, unplaced_count: int
) -> MemberRanks | None:
    """Return the ranks of the members of `signature`, or of all members. None if this pod has no index.

    Uncreated members are assumed to have the lowest unused indexes of this pod's scope.
    """
    pod = state.pod
    if (own := pod.rank) is None:
        return None
    has_one_signature = signature is None or len(group.pending_signatures | group.placed_signatures) <= 1
    placed: dict[MemberRank, int] = {}
    unplaced = {own}
    has_leader = own.position == LEADER_INDEX
    for info in group.members.values():
        if (rank := info.pod.rank) is None:
            continue
        has_leader |= rank.position == LEADER_INDEX
        if has_one_signature or info.pod.signature == signature:
            if info.node_index < 0:
                unplaced.add(rank)
            elif anchor_counts[info.node_index]:
                placed[rank] = info.node_index
    # A surging rollout, or a pod that is being replaced, can repeat an index.
    placed = {rank: node_index for rank, node_index in placed.items() if rank not in unplaced}
    if (missing_count := unplaced_count - len(unplaced)) > 0:
        unused = (MemberRank(own.scope, index) for index in count())
        unplaced.update(
            list(islice((r for r in unused if r not in placed and r not in unplaced), missing_count))
        )
    if not has_leader:
        return MemberRanks(own, placed, sorted(unplaced))

    def shift(rank: MemberRank) -> MemberRank:
        return rank._replace(position=rank.position + 1)

    return MemberRanks(
        shift(own), {shift(rank): node for rank, node in placed.items()}, sorted(map(shift, unplaced))
    )


def order_slots(ranks: MemberRanks, slot_counts: Mapping[int, int], levels: Sequence[Ints]) -> list[int]:
    """Return the node index of each free slot, in the order in which the unplaced members should take them.

    `levels` has the domain IDs of each level above the node, widest first. Every domain gets one run of
    consecutive ranks, which includes its placed members' where possible. The result does not depend on the
    order in which members arrive.
    """
    positions: dict[int, list[int]] = {}  # by node, of its placed members among all the ranks
    for position, rank in enumerate(sorted([*ranks.placed, *ranks.unplaced])):
        if (node_index := ranks.placed.get(rank)) is not None:
            positions.setdefault(node_index, []).append(position)
    node_indexes = sorted({*slot_counts, *positions})
    paths = zip(*(domains[node_indexes].tolist() for domains in levels), node_indexes, strict=True)
    blocks = []
    for path in sorted(paths):
        placed = positions.get(path[-1], [])
        blocks.append(_Block(path, slot_counts.get(path[-1], 0) + len(placed), *_get_span(placed)))
    if not _is_aligned(blocks, 0):
        blocks = _reorder_blocks(blocks, 0, 0)
    return [*[block.path[-1]] * slot_counts.get(block.path[-1], 0) for block in blocks]


@dataclass(slots=True)
class _Block:
    """A node or a domain."""

    path: tuple[int, ...]
    size: int  # placed members and free slots
    first: int  # the lowest and highest position of its placed members; -1 if it has none
    last: int


def _get_span(positions: Sequence[int]) -> tuple[int, int]:
    return (positions[0], positions[-1]) if positions else (-1, -1)


def _is_aligned(blocks: Sequence[_Block], start: int) -> bool:
    """Return whether, laid out from `start`, every block covers the positions of its placed members."""
    for block in blocks:
        if block.first >= 0 and not (start <= block.first and block.last < start + block.size):
            return False
        start += block.size
    return True


def _reorder_blocks(node_blocks: list[_Block], depth: int, start: int) -> list[_Block]:
    """Order the nodes of one domain, whose paths agree before `depth`, from the position `start`."""
    if len(node_blocks) == 1:
        return node_blocks
    children: dict[int, list[_Block]] = {}
    for block in node_blocks:
        children.setdefault(block.path[depth], []).append(block)
    domains = [
        _Block(
            (domain,),
            sum(block.size for block in blocks),
            min((block.first for block in blocks if block.first >= 0), default=-1),
            max(block.last for block in blocks),
        )
        for domain, blocks in children.items()
    ]
    ordered: list[_Block] = []
    for domain in domains if _is_aligned(domains, start) else _interleave_domains(domains, start):
        ordered += _reorder_blocks(children[domain.path[0]], depth + 1, start)
        start += domain.size
    return ordered


def _interleave_domains(domains: list[_Block], start: int) -> list[_Block]:
    """Order the occupied domains by their members' ranks, and fill the gaps with the others."""
    empty = [domain for domain in domains if domain.first < 0]
    ordered = []
    for occupied in sorted(
        (domain for domain in domains if domain.first >= 0), key=lambda domain: domain.first
    ):
        while occupied.last >= start + occupied.size:
            if (
                filler := next((domain for domain in empty if start + domain.size <= occupied.first), None)
            ) is None:
                break
            empty.remove(filler)
            ordered.append(filler)
            start += filler.size
        ordered.append(occupied)
        start += occupied.size
    return ordered + empty
