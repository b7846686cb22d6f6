import pytest
import tensorflow as tf

from scalable_agent_v2.control_flow import when


@pytest.mark.parametrize("mode", ["eager", "graph", "xla"])
def test_when_acts_once_if_due_and_in_order_with_the_code_around_it(mode):
    number = tf.Variable(1.0)

    def step(is_due):
        number.assign_add(1.0)
        when(is_due, lambda: number.assign(10 * number))
        return number.assign_add(3.0).read_value()

    step = step if mode == "eager" else tf.function(step, jit_compile=mode == "xla")
    assert [float(step(tf.constant(x))) for x in (False, True, False)] == [5, 63, 67]
