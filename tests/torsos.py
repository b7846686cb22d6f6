"""Torsos as users write them."""

import os

import keras
import sonnet


class WithSonnet(sonnet.Module):
    def __init__(self):
        super().__init__()
        self.mlp = sonnet.nets.MLP([17], activate_final=True)

    def __call__(self, inputs):
        return self.mlp(inputs)


class WithKeras(keras.layers.Dense):
    def __init__(self, width=17, activation="relu"):
        super().__init__(width, activation)


class Crashing:
    def __init__(self):
        os._exit(1)


class Regularized(keras.layers.Dense):
    def __init__(self):
        penalty = keras.regularizers.L2(0.5)
        super().__init__(17, "tanh", kernel_regularizer=penalty, activity_regularizer=penalty)


class HeldDown(keras.layers.Dense):
    def __init__(self):
        super().__init__(17, "relu", kernel_regularizer=keras.regularizers.L2(1000.0))
