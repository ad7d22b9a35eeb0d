from tests.models.helpers import graph  # noqa: F401
