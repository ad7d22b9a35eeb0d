"""Optional dependencies, imported when first needed."""

import importlib
from typing import Any

_DISTRIBUTIONS = {
    "ale_py": "ale-py",
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "pynvml": "nvidia-ml-py",
    "sklearn": "scikit-learn",
    "tf_keras": "tf-keras",
}


def require(module: str) -> Any:
    """Import `module`, or raise ImportError with the command that installs it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or package).partition(".")[0] != package:
            raise
        distribution = _DISTRIBUTIONS.get(package, package)
        raise ImportError(f"this needs {package}, which is not installed; run: pip install {distribution}") from None
