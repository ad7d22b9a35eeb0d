"""The fused cells of `tf.contrib.rnn`, rebuilt from ordinary ops with the same results and variable names."""

from typing import Any

from towerpack.utils.extras import require
import tensorflow as tf

__all__ = [
    "FusedRNNCellAdaptor",
    "GRUBlockCell",
    "GRUBlockCellV2",
    "LSTMBlockCell",
    "LSTMBlockFusedCell",
    "TimeReversedFusedRNN",
    "stack_bidirectional_dynamic_rnn",
]

_v1 = tf.compat.v1
_rnn_cell = require("tf_keras.api._v1.keras.__internal__.legacy.rnn_cell")
_LSTMCell: Any = _rnn_cell.LSTMCell
_GRUCell: Any = _rnn_cell.GRUCell


class LSTMBlockCell(_LSTMCell):
    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        dtype: Any = None,
        reuse: Any = None,
        name: str = "lstm_cell",
    ):
        clip = cell_clip if cell_clip is not None and cell_clip > 0 else None  # the kernel took 0 and -1 for none
        super().__init__(num_units, use_peephole, clip, forget_bias=forget_bias, reuse=reuse, name=name, dtype=dtype)


class GRUBlockCellV2(_GRUCell):
    def __init__(self, num_units: Any = None, cell_size: Any = None, reuse: Any = None, name: str = "gru_cell"):
        if (num_units is None) == (cell_size is None):
            raise ValueError(f"a GRU got num_units={num_units} and cell_size={cell_size}; give num_units alone")
        super().__init__(cell_size if num_units is None else num_units, reuse=reuse, name=name)


class GRUBlockCell(GRUBlockCellV2):
    """`GRUBlockCellV2` with other names for its variables."""

    _NAMES = {"gates/kernel": "w_ru", "gates/bias": "b_ru", "candidate/kernel": "w_c", "candidate/bias": "b_c"}

    def add_weight(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return super().add_weight(self._NAMES[name], *args, **kwargs)


class FusedRNNCellAdaptor:
    """Runs `cell` over a whole sequence: [time, batch, features], or a list of [batch, features]."""

    def __init__(self, cell: Any, use_dynamic_rnn: bool = False):
        self._cell = cell

    def __call__(
        self, inputs: Any, initial_state: Any = None, dtype: Any = None, sequence_length: Any = None, scope: Any = None
    ) -> tuple[Any, Any]:
        is_list = isinstance(inputs, list)
        sequence = tf.stack(inputs) if is_list else inputs
        outputs, state = _v1.nn.dynamic_rnn(
            self._cell, sequence, sequence_length, initial_state, dtype, time_major=True, scope=scope
        )
        return tf.unstack(outputs) if is_list else outputs, state


class LSTMBlockFusedCell(FusedRNNCellAdaptor):
    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        reuse: Any = None,
        dtype: Any = None,
        name: str = "lstm_fused_cell",
    ):
        super().__init__(LSTMBlockCell(num_units, forget_bias, cell_clip, use_peephole, dtype, reuse, name))
        self.num_units = num_units

    def __call__(
        self, inputs: Any, initial_state: Any = None, dtype: Any = None, sequence_length: Any = None, scope: Any = None
    ) -> tuple[Any, Any]:
        self._cell._set_scope(scope)  # here, so that a second cell of the same name gets a number
        state = None if initial_state is None else _rnn_cell.LSTMStateTuple(*initial_state)
        return super().__call__(inputs, state, dtype, sequence_length, _v1.get_variable_scope())

    def __getattr__(self, name: str) -> Any:
        """contrib's class was a layer, so `weights` and the like come from the inner cell."""
        return getattr(self._cell, name) if name != "_cell" else object.__getattribute__(self, name)


class TimeReversedFusedRNN:
    """Runs a fused cell from each sequence's end to its start."""

    def __init__(self, cell: Any):
        self._cell = cell

    def __call__(
        self, inputs: Any, initial_state: Any = None, dtype: Any = None, sequence_length: Any = None, scope: Any = None
    ) -> tuple[Any, Any]:
        def reverse(steps: Any) -> Any:
            if isinstance(steps, list):
                return tf.unstack(reverse(tf.stack(steps)))
            if sequence_length is None:
                return tf.reverse(steps, [0])
            return tf.reverse_sequence(steps, sequence_length, seq_axis=0, batch_axis=1)

        outputs, state = self._cell(reverse(inputs), initial_state, dtype, sequence_length, scope)
        return reverse(outputs), state


def stack_bidirectional_dynamic_rnn(
    cells_fw: Any,
    cells_bw: Any,
    inputs: Any,
    initial_states_fw: Any = None,
    initial_states_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    parallel_iterations: int | None = None,
    time_major: bool = False,
    scope: Any = None,
    swap_memory: bool = False,
) -> tuple[Any, tuple[Any, ...], tuple[Any, ...]]:
    """Each layer reads both directions of the one before. It gives the last outputs, and each direction's states."""
    none = [None] * len(cells_fw)
    layers = zip(cells_fw, cells_bw, initial_states_fw or none, initial_states_bw or none, strict=True)
    options, states = (dtype, parallel_iterations, swap_memory, time_major), []
    with _v1.variable_scope(scope or "stack_bidirectional_rnn"):
        for number, (forward, backward, *starts) in enumerate(layers):
            with _v1.variable_scope(f"cell_{number}"):
                outputs, ends = _v1.nn.bidirectional_dynamic_rnn(
                    forward, backward, inputs, sequence_length, *starts, *options
                )
                inputs = tf.concat(outputs, 2)
                states.append(ends)
    return inputs, tuple(ends[0] for ends in states), tuple(ends[1] for ends in states)
