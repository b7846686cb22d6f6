import keras
import numpy as np
from numpy.testing import assert_allclose

from scalable_agent_v2.environments.spaces import Input
from scalable_agent_v2.networks import layers, naming
from scalable_agent_v2.networks.layers import Encoder
from scalable_agent_v2.networks.statistics import ObservationStatistics
from scalable_agent_v2.settings.parts import NetworkSettings


def test_images_are_standardised_before_the_torso():
    config = NetworkSettings(torso="keras.layers:Identity", pixel_mean=0.2, pixel_std=0.5)
    encoder = Encoder(
        [Input("image", (1, 1, 3), "uint8", scale=255)], config, ObservationStatistics([])
    )
    pixels = np.array([0, 51, 255], np.uint8).reshape(1, 1, 1, 3)
    assert_allclose(encoder([pixels]), [[-0.4, 0, 1.6]], atol=1e-6)


def test_names_follow_attributes_and_not_the_order_of_making():
    def names(*order):
        layer = keras.Layer()
        for name in order:
            setattr(
                layer, name, keras.Sequential([keras.Input((2,)), keras.layers.Dense(len(name))])
            )
        named = naming.name_variables(layer, layers.variables_of(layer))
        return {name: tuple(variable.shape) for name, variable in named.items()}

    assert names("up", "down") == names("down", "up")
    assert names("up") == {"up/0/kernel": (2, 2), "up/0/bias": (2,)}
