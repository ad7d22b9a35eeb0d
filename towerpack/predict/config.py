"""What to predict with: the model, its weights, and the tensors to feed and fetch."""

from collections.abc import Callable, Iterable
from typing import Any

from towerpack.model_desc import ModelDescBase
from towerpack.tfutils.sesscreate import NewSessionCreator
from towerpack.tfutils.sessinit import SmartInit
from towerpack.tfutils.tower import TowerFunc
from towerpack.utils.argtools import aliases
import tensorflow as tf


class PredictConfig:
    """Describes a predictor or an export. Give `model`, or `tower_func` with `input_signature`.

    Args:
        input_names: the tensors to feed, inputs or any others; by default, all inputs.
        output_names: the tensors to fetch.
        session_creator: has `create_session()`; by default a `NewSessionCreator`.
        session_init: the weights: a loader, or anything that `SmartInit` takes.
        return_input: make a call return (inputs, outputs).
        create_graph: False builds in the caller's default graph, where there is one.
        require_weights: raise, instead of warning, if the outputs depend on a variable that was not loaded.
    """

    @aliases(
        input_var_names="input_names",
        output_var_names="output_names",
        inputs_desc="input_signature",
        session_config=("session_creator", lambda config: NewSessionCreator(config=config)),
    )
    def __init__(
        self,
        model: ModelDescBase | None = None,
        tower_func: Callable[..., Any] | None = None,
        input_signature: Iterable[tf.TensorSpec] | None = None,
        input_names: Iterable[str] | None = None,
        output_names: Iterable[str] | None = None,
        session_creator: Any = None,
        session_init: Any = None,
        return_input: bool = False,
        create_graph: bool = True,
        *,
        require_weights: bool = False,
    ) -> None:
        self.tower_func = _tower_func(model, tower_func, input_signature)
        self.input_signature = self.tower_func.input_signature
        all_inputs = [spec.name for spec in self.input_signature]
        self.input_names = all_inputs if input_names is None else _names(input_names, "input_names")
        self.output_names = _names(() if output_names is None else output_names, "output_names")
        if not self.output_names:
            raise ValueError("PredictConfig needs output_names, such as ['logits']: tensors that build_graph names")
        if len(set(self.input_names)) < len(self.input_names):
            raise ValueError(f"input_names is {self.input_names}, which repeats a name; list each tensor once")
        self.session_creator = session_creator or NewSessionCreator()
        self.session_init = SmartInit(session_init)
        self.return_input = return_input
        self.create_graph = create_graph
        self.require_weights = require_weights


def check_config(config: Any) -> PredictConfig:
    if not isinstance(config, PredictConfig):
        raise TypeError(
            f"expected a PredictConfig, not {config!r:.200}; make one with PredictConfig(model=..., session_init=PATH, "
            "input_names=[...], output_names=[...])"
        )
    return config


def _tower_func(model: Any, tower_func: Any, input_signature: Any) -> TowerFunc:
    if model is not None:
        if not isinstance(model, ModelDescBase):
            raise TypeError(f"model must be an instance of a ModelDesc subclass, not {model!r}")
        if tower_func is not None or input_signature is not None:
            raise ValueError("PredictConfig got a model and also tower_func or input_signature; give only one of them")
        return model.get_tower_func()
    if input_signature is None:
        input_signature = getattr(tower_func, "input_signature", None)
    if tower_func is None or input_signature is None:
        raise ValueError("PredictConfig needs model=, or both tower_func= and input_signature=")
    return TowerFunc(tower_func, input_signature)


def _names(names: Iterable[str], argument: str) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{argument} must be a list of tensor names, not {listed!r}")
    return listed
