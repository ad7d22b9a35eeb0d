"""What a checkpoint holds besides the variables. The keys are those of format 2."""

from typing import Any, NotRequired, TypedDict


class Position(TypedDict):
    """Where the loop is: in a round of callbacks, some of which are yet to be called."""

    epoch_num: int
    global_step: int
    steps_in_epoch: int
    round: str
    yet_to_call: list[str]


class RankState(TypedDict):
    """The state that differs from one process to the next."""

    position: Position
    inputs: list[Any]
    callbacks: dict[str, Any]


class JitState(TypedDict):
    from_step: int
    shapes: dict[str, Any]
    fetching_is_plain: NotRequired[bool]  # the first release compiled the steps that callbacks fetch from too


class RunState(RankState):
    """The chief's part, the other ranks' parts, and what they share."""

    followers: list[RankState]
    seed: int
    conditions: dict[str, Any]  # what must stay the same for a resumed run to be exact
    first_values: NotRequired[dict[str, str]]  # the hyper-parameters' initial values in the first launch
    jit: NotRequired[JitState | None]
    # `CheckpointFolder.save` adds these. Format 1 has none of them.
    history: NotRequired[list[int] | None]  # where its last record is in history.bin
    omitted: NotRequired[int]  # how many of the global variables the checkpoint leaves out
    least_omitted: NotRequired[int]  # the fewest that any saver in its folder leaves out
