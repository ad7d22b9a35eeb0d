"""What NumPy, SciPy, PyYAML and Python have removed since TensorFlow 1's day. It needs none of them loaded."""

import functools
import pkgutil
import re
from typing import Any

import numpy as np

from towerpack.compat import old_scipy

_parse_text = np.fromstring


def _fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> np.ndarray:
    """Without `sep` it used to read raw bytes, which is how old programs decode pictures."""
    if sep:
        return _parse_text(string, dtype=dtype, count=count, sep=sep)
    return np.frombuffer(string.encode() if isinstance(string, str) else string, dtype, count).copy()


def _asfarray(a: Any, dtype: Any = np.float64) -> np.ndarray:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)


def _load_all(stream: Any, Loader: Any = None) -> Any:
    """Without a loader, PyYAML 5 read all but arbitrary objects. Earlier releases would run any code in the file."""
    loader = (Loader or pkgutil.resolve_name("yaml:FullLoader"))(stream)
    while loader.check_data():
        yield loader.get_data()


def _load(stream: Any, Loader: Any = None) -> Any:
    return (Loader or pkgutil.resolve_name("yaml:FullLoader"))(stream).get_single_data()


def _moved(names: str, module: str) -> dict[str, str]:
    """Map each old name to 'module:new'. An entry of `names` is 'old=new', or a single name if it has not changed."""
    return {name.partition("=")[0]: f"{module}:{name.rpartition('=')[2]}" for name in names.split()}


_NUMPY: dict[str, Any] = {
    **_moved("float int object str complex unicode=str long=int bool", "builtins"),
    **_moved(
        """float_=float64 complex_=complex128 cfloat=complex128 singlecomplex=complex64 longfloat=longdouble
        longcomplex=clongdouble clongfloat=clongdouble string_=bytes_ unicode_=str_ bool8=bool_ int0=intp uint0=uintp
        str0=str_ bytes0=bytes_ object0=object_ void0=void Inf=inf Infinity=inf infty=inf PINF=inf NaN=nan NAN=nan
        product=prod cumproduct=cumprod alltrue=all sometrue=any round_=round row_stack=vstack trapz=trapezoid
        mat=asmatrix rank=ndim typeDict=sctypeDict DataSource=lib.npyio.DataSource chararray=char.chararray
        compare_chararrays=char.compare_chararrays byte_bounds=lib.array_utils.byte_bounds""",
        "numpy",
    ),
    **_moved("AxisError ComplexWarning RankWarning TooHardError VisibleDeprecationWarning", "numpy.exceptions"),
    "math": "math",
    "os": "os",
    "sys": "sys",
    "warnings": "warnings",
    "NINF": -np.inf,
    "NZERO": -0.0,
    "PZERO": 0.0,
    "alen": lambda a: len(np.atleast_1d(a)),
    "asfarray": _asfarray,
    "asscalar": lambda a: a.item(),
    "cast": {
        kind: functools.partial(np.asarray, dtype=kind) for kind in (*np.typecodes["All"], *np.sctypeDict.values())
    }
    | {name: functools.partial(np.asarray, dtype=name) for name in (*np.sctypeDict, bool, int, float, complex)},
    "in1d": lambda ar1, ar2, *args, **kwargs: np.isin(ar1, ar2, *args, **kwargs).ravel(),
    "msort": lambda a: np.sort(a, axis=0),
    "sctypes": {
        "int": [np.int8, np.int16, np.int32, np.int64],
        "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
        "float": [np.float16, np.float32, np.float64, np.longdouble],
        "complex": [np.complex64, np.complex128, np.clongdouble],
        "others": [bool, object, bytes, str, np.void],
    },
}
_WINDOWS = """barthann bartlett blackman blackmanharris bohman boxcar chebwin cosine exponential flattop gaussian
    general_gaussian hamming hann hanning=hann kaiser nuttall parzen triang tukey"""

#: For each module, the names that it has lost: a value, or a string that says where that is today.
RESTORED: dict[str, dict[str, Any]] = {
    "collections": _moved(
        """Callable Collection Container Generator Hashable ItemsView Iterable Iterator KeysView Mapping MappingView
        MutableMapping MutableSequence MutableSet Reversible Sequence Set Sized ValuesView""",
        "collections.abc",
    ),
    "numpy": _NUMPY,
    "numpy.lib": _moved("pad", "numpy"),
    "scipy": _moved("rand randn", "numpy.random") | _moved("ifft", "numpy.fft") | {"misc": "scipy.misc"},
    "scipy.integrate": _moved("cumtrapz=cumulative_trapezoid simps=simpson trapz=trapezoid", "scipy.integrate"),
    "scipy.interpolate": {},
    "scipy.linalg": _moved("kron tri tril triu", "numpy") | _moved("pinv2=pinv", "scipy.linalg"),
    "scipy.misc": _moved("comb factorial factorial2 factorialk logsumexp", "scipy.special")
    | _moved("bytescale imread imresize imsave", old_scipy.__name__),
    "scipy.ndimage": _moved("imread", old_scipy.__name__),
    "scipy.signal": _moved(_WINDOWS, "scipy.signal.windows"),
    "yaml": {},
}
#: The commonest names, which installed libraries get too, unless they ask through `hasattr` or `getattr`.
FOR_LIBRARIES = {
    "collections": RESTORED["collections"].keys(),
    "numpy": """Inf Infinity NAN NINF NaN PINF alltrue asscalar complex complex_ cumproduct float float_ in1d infty int
        object product round_ row_stack sometrue str string_ unicode unicode_""".split(),  # noqa: SIM905
}
#: Functions that are still there, but no longer do what they did.
CHANGED: dict[str, dict[str, Any]] = {
    "numpy": {"fromstring": _fromstring},
    "scipy.interpolate": {"interp2d": old_scipy.interp2d},
    "yaml": {"load": _load, "load_all": _load_all},
}
# SciPy also had all of NumPy's names. These gave complex results where NumPy's give NaN.
_COMPLEX_IN_SCIPY = frozenset({"arccos", "arcsin", "arctanh", "log", "log10", "log2", "logn", "power", "sqrt"})

_ADVICE = {
    "numpy.find_common_type": "use np.result_type",
    "numpy.issubsctype numpy.issctype": "use np.issubdtype",
    "numpy.obj2sctype": "use np.dtype(value).type",
    "numpy.recfromcsv numpy.recfromtxt": "use np.genfromtxt",
    "scipy.misc.ascent scipy.misc.face": "use scipy.datasets",
    "scipy.misc.derivative": "use scipy.differentiate.derivative",
    "scipy.misc.fromimage": "use np.array(image)",
    "scipy.misc.imfilter scipy.misc.imrotate scipy.misc.imshow": "use Pillow's filter, rotate or show",
    "scipy.misc.toimage": "use PIL.Image.fromarray(scipy.misc.bytescale(array))",
    "scipy.stats.binom_test": "use scipy.stats.binomtest(...).pvalue",
    "scipy.stats.itemfreq": "use np.unique(values, return_counts=True)",
}
ADVICE = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
#: An array's removed methods. Its class is written in C, so they cannot be put back.
ARRAY_METHODS = {
    "itemset": "write array[index] = value",
    "newbyteorder": "write array.view(array.dtype.newbyteorder())",
    "ptp": "write np.ptp(array)",
    "tostring": "write tobytes(), which does the same",
}
_MISSING_METHOD = re.compile(rf"'(?:numpy\.\w+|array\.array)' object has no attribute '({'|'.join(ARRAY_METHODS)})'")


def restored(module: str, name: str) -> Any:
    """What `module` had under that name. It raises KeyError if that cannot be restored."""
    if module == "scipy" and name not in RESTORED[module]:
        if name in np.__all__ or name in _COMPLEX_IN_SCIPY:
            return getattr(np.emath if name in _COMPLEX_IN_SCIPY else np, name)
        module = "numpy"
    value = RESTORED[module][name]
    return pkgutil.resolve_name(value) if isinstance(value, str) else value


def method_explanation(name: str) -> str:
    return f"an array's {name}() has been removed, and towerpack cannot restore it; {ARRAY_METHODS[name]}"


def explanation_of(error: BaseException) -> str | None:
    """What to add to an error that a change in NumPy has caused."""
    if found := _MISSING_METHOD.search(str(error)):
        return f"In NumPy 2, {method_explanation(found[1])}."
    if isinstance(error, ValueError) and "inhomogeneous shape" in str(error):
        return "Before 1.24, NumPy made an array of objects from rows of different lengths; pass dtype=object for that."
    return None
