import os

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@pytest.fixture
def cli():
    """Runs the command line in this process. A traceback fails the test, and so does another exit
    code than `code`."""
    from click.testing import CliRunner

    from c2conv.cli import main

    def invoke(*arguments, code=0):
        result = CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke
