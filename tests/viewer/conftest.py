from contextlib import ExitStack

import pytest

from ugac.utils.progress import Display


@pytest.fixture
def serve():
    """Start a viewer of a translator and its inputs, and return its keys."""
    from ugac.viewer.server import serving

    with ExitStack() as stack:

        def start(model, *inputs, targets=(), reverse=False):
            return stack.enter_context(serving(model, inputs, targets, reverse, 0, Display(True)))

        yield start
