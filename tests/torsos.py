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


class Convolutional(sonnet.Module):
    """Its activations are plain functions, between Sonnet's layers."""

    def __init__(self):
        super().__init__()
        self.convolution, self.linear = sonnet.Conv2D(6, 3, padding="VALID"), sonnet.Linear(9)

    def __call__(self, images):
        return keras.ops.relu(self.linear(sonnet.flatten(keras.ops.relu(self.convolution(images)))))


class Residual(keras.Layer):
    """Only `inner` feeds one layer alone."""

    def __init__(self, width=8):
        super().__init__()
        self.first, self.inner, self.outer = (keras.layers.Dense(width) for _ in range(3))

    def call(self, x):
        x = self.first(x)
        return x + self.outer(keras.ops.relu(self.inner(x)))


class ChannelsFirst(keras.Layer):
    def __init__(self):
        super().__init__()
        self.convolution, self.dense = keras.layers.Conv2D(4, 3), keras.layers.Dense(5)

    def call(self, images):
        planes = keras.ops.transpose(self.convolution(images), [0, 3, 1, 2])
        return self.dense(keras.ops.reshape(planes, [-1, 4 * 8 * 8]))
