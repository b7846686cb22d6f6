import pytest

from scalable_agent_v2 import Config
from scalable_agent_v2.errors import ConfigError


def test_an_apostrophe_in_a_name_is_no_quotation_mark():
    config = Config(tasks="Bob's=CartPole-v1, Ann's=m:Task(text='a,b')")
    assert config.definitions == {"Bob's": "CartPole-v1", "Ann's": "m:Task(text='a,b')"}


@pytest.mark.parametrize(
    "tasks", [{"a,b": "CartPole-v1"}, {"g=1": "CartPole-v1"}, {"g=1": dict}, "g=1=CartPole-v1"]
)
def test_a_name_with_a_separator_is_refused_as_such(tasks):
    with pytest.raises(ConfigError, match="Choose a name without it"):
        Config(tasks=tasks)
