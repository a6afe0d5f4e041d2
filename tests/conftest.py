import pytest

from studio.workflow.examples import DEFAULT_EXAMPLE, EXAMPLES
from studio.workflow.opening import assemble, gather


@pytest.fixture(scope="session")
def gpt2():
    """The example project: GPT-2 with its profile, balanced over four devices."""
    return assemble(gather(EXAMPLES[DEFAULT_EXAMPLE])).project
