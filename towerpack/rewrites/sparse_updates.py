"""Sparse updates that TensorFlow has no GPU kernel for, as a gather, arithmetic and a scatter.

One such op would move the variable and its slots to the CPU, for every tower, and all their lookups with them. Each
rule takes the op's inputs, with the affected rows in place of each variable, and returns the new rows. No row occurs
twice, since optimizers merge repeated ones first.
"""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from towerpack.graph.devices import runs_on_cpu
from towerpack.graph.private_api import gen_training_ops
from towerpack.rewrites.base import Rewrite
from towerpack.utils.wrappers import Wrappers
import tensorflow as tf

SPARSE_UPDATES = Rewrite(
    "sparse_updates", "sparse updates without a GPU kernel are made from ops that have one", is_for_speed=True
)

_Rows = dict[str, tf.Tensor]


def _momentum(var: Any, accum: Any, lr: Any, grad: Any, momentum: Any, use_nesterov: bool) -> _Rows:
    accum = accum * momentum + grad
    return {"accum": accum, "var": var - (grad * lr + accum * momentum * lr if use_nesterov else accum * lr)}


def _rms_prop(
    var: Any, ms: Any, mom: Any, lr: Any, rho: Any, momentum: Any, epsilon: Any, grad: Any, mg: Any = None
) -> _Rows:
    new = {"ms": ms * rho + tf.square(grad) * (1 - rho)}
    spread = new["ms"] + epsilon
    if mg is not None:
        new["mg"] = mg * rho + grad * (1 - rho)
        spread -= tf.square(new["mg"])
    mom = mom * momentum + tf.math.rsqrt(spread) * lr * grad
    return new | {"mom": mom, "var": var - mom}


def _proximal_gradient_descent(var: Any, alpha: Any, l1: Any, l2: Any, grad: Any) -> _Rows:
    return {"var": _shrunk(var - grad * alpha, alpha * l1) / (1 + l2 * alpha)}


def _adagrad_da(
    gradient_accumulator: Any, gradient_squared_accumulator: Any, grad: Any, lr: Any, l1: Any, l2: Any, **rest: Any
) -> _Rows:
    total, squares = gradient_accumulator + grad, gradient_squared_accumulator + tf.square(grad)
    step = tf.cast(rest["global_step"], grad.dtype)
    var = -_shrunk(total / step, l1) / (l2 + tf.sqrt(squares) / (step * lr))
    return {"gradient_accumulator": total, "gradient_squared_accumulator": squares, "var": var}


def _shrunk(x: tf.Tensor, by: tf.Tensor) -> tf.Tensor:
    return tf.sign(x) * tf.maximum(tf.abs(x) - by, 0)


_RULES: dict[str, Callable[..., _Rows]] = {
    "momentum": _momentum,
    "rms_prop": _rms_prop,
    "centered_rms_prop": _rms_prop,
    "proximal_gradient_descent": _proximal_gradient_descent,
    "adagrad_da": _adagrad_da,
}


def _replacement(rule: Callable[..., _Rows], plain: Callable[..., Any]) -> Callable[..., Any]:
    return partial(_update, plain, rule)


def _update(plain: Callable[..., Any], rule: Callable[..., _Rows], *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(plain).bind(*args, **kwargs)
    call.apply_defaults()
    inputs = {name: value for name, value in call.arguments.items() if name not in ("name", "use_locking")}
    indices, dtype = inputs.pop("indices"), inputs["grad"].dtype
    if tf.executing_eagerly() or runs_on_cpu(inputs["var"].op):
        return plain(*args, **kwargs)
    SPARSE_UPDATES.report()
    handles = {name: one for name, one in inputs.items() if getattr(one, "dtype", None) == tf.resource}
    references = {name: one for name, one in inputs.items() if isinstance(one, tf.Variable)}
    rows = {
        name: tf.raw_ops.ResourceGather(resource=one, indices=indices, dtype=dtype) for name, one in handles.items()
    }
    rows |= {name: tf.gather(one, indices) for name, one in references.items()}
    writes = [
        tf.raw_ops.ResourceScatterUpdate(resource=handles[name], indices=indices, updates=value)
        if handles
        else tf.compat.v1.scatter_update(references[name], indices, value)
        for name, value in rule(**inputs | rows).items()
    ]
    with tf.control_dependencies(writes):
        return tf.no_op() if handles else tf.identity(indices)  # for references, optimizers expect a tensor


_REPLACED = Wrappers(
    {
        (gen_training_ops, f"{prefix}sparse_apply_{kind}"): partial(_replacement, rule)
        for kind, rule in _RULES.items()
        for prefix in ("", "resource_")
    }
)


def keeping_sparse_updates_on_gpus() -> AbstractContextManager[None]:
    """Apply this rewrite to the `tf.compat.v1.train` optimizers that are applied in the block."""
    return _REPLACED if SPARSE_UPDATES.is_on() else nullcontext()
