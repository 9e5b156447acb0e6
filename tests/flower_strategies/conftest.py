import os

import numpy as np
import pytest

os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
)


@pytest.fixture
def grid(monkeypatch):
    """Make a Flower grid that hands each message to `answer` in this process. None is no reply."""
    pytest.importorskip("flwr")
    from flwr.serverapp import Grid
    from flwr.supercore.task_identity import TaskIdentity

    for name in ("_run_id", "_node_id", "_task_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)

    class Local(Grid):
        set_run = run = create_message = push_messages = pull_messages = None

        def __init__(self, nodes, answer):
            self.nodes, self.answer = nodes, answer

        def get_node_ids(self):
            return list(self.nodes)

        def send_and_receive(self, messages, *, timeout=None):
            return [reply for message in messages if (reply := self.answer(message))]

    return Local


@pytest.fixture
def x_test():
    return np.array([[1.0, 0], [0, 1], [-1, -1]])
