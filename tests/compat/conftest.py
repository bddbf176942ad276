import pytest

from c2conv.compat.python import workspace


@pytest.fixture(autouse=True)
def _empty_workspace(tmp_path):
    workspace.ResetWorkspace(tmp_path)
