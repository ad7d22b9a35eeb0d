import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.models import recorded


@pytest.mark.parametrize("layout", recorded.LAYOUTS)
@pytest.mark.parametrize("case", recorded.CASES, ids=lambda case: f"{case['case']}-{case['layer']}")
def test_layer_matches_tensorpack(case, layout):
    recorded.check(case, layout)


def test_layers_match_under_the_other_onednn_setting():
    other = "0" if os.environ["TF_ENABLE_ONEDNN_OPTS"] == "1" else "1"
    result = subprocess.run(
        [sys.executable, "-m", "tests.models.recorded"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": other},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "checked 21 cases" in result.stdout
