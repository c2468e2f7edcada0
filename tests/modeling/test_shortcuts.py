"""Each shortcut for speed gives the values and the gradients of the plain way."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from bertkit.modeling import BertClassifier, BertConfig, BertModel, layers, lstm
from bertkit.modeling.encoder import EncoderLayer
from bertkit.modeling.padding import Layout, find_real_tokens, share_lines


def gradients(function, variables):
    with tf.GradientTape() as tape:
        tape.watch(variables)
        value = function()
        total = tf.reduce_sum(value * tf.random.stateless_normal(tf.shape(value), [1, 2]))
    return [value, *map(tf.convert_to_tensor, tape.gradient(total, variables))]


@pytest.mark.parametrize(
    "own, arguments", [(layers.WideDense, [7]), (layers.LayerNormalization, [])]
)
def test_a_written_out_gradient_is_that_of_the_stock_layer(own, arguments):
    rng, found = np.random.default_rng(0), []
    x = tf.constant(rng.normal(size=(2, 3, 5)), tf.float32)
    for layer in (own(*arguments), own.__base__(*arguments)):
        layer.build(x.shape)
        layer.set_weights([np.random.default_rng(1).normal(size=w.shape) for w in layer.weights])
        found.append(
            gradients(lambda layer=layer: layer(x), [x, *(w.value for w in layer.weights)])
        )
    for ours, stock in zip(*found, strict=True):
        np.testing.assert_allclose(ours, stock, atol=1e-5)


@pytest.mark.parametrize("left_to_right", [False, True])
@pytest.mark.parametrize("lengths", [[16, 16], [1], [17, 2, 9, 3, 0, 5, 12, 1, 6]])
def test_rows_that_share_a_line_do_not_see_each_other(lengths, left_to_right):
    config = BertConfig(20, 8, 2, 2, 3072, initializer_range=0.2, left_to_right=left_to_right)
    model, rng = BertModel(config, pooler=False), np.random.default_rng(0)
    mask = (np.arange(20) < np.array(lengths)[:, None]).astype(np.int32)
    mask[3:, 1] = mask[-1:, 0] = len(lengths) < 3  # a hole, and padding on the left
    inputs = {"input_ids": rng.integers(0, 20, mask.shape), "input_mask": mask}
    shared, variables = share_lines(mask, 16), [weight.value for weight in model.weights]
    assert len(lengths) < 3 or shared.owners.shape[0] < len(lengths) / 2
    plain, ours = (
        gradients(lambda how=how: model(inputs, real_tokens=how)["sequence_output"], variables)
        for how in (None, shared)
    )
    for own, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("find", [lambda _: None, find_real_tokens, share_lines])
@pytest.mark.filterwarnings("ignore:.*does not support masking")  # it does
def test_the_bilstm_has_the_values_and_gradients_of_the_stock_layer(find):
    mask = tf.constant([[1, 1, 1, 1, 1, 0], [1, 0, 1, 0, 0, 0], [0, 1, 1, 1, 0, 0], [0] * 6])
    x = tf.Variable(tf.random.stateless_normal((4, 6, 5), (1, 2)))
    with layers.seeded(0):
        both = keras.layers.Bidirectional(keras.layers.LSTM(3, return_sequences=True))
        both.build(x.shape)
    layout, variables = Layout(mask, find(mask)), [x, *(w.value for w in both.weights)]
    ours, theirs = (
        gradients(function, variables)
        for function in (
            lambda: lstm.read_both_ways(both, layout.pack(layout.crop(x)), mask, layout),
            lambda: layout.crop(both(x + 0, mask=mask != 0)),
        )
    )
    for one, other in zip(ours, theirs, strict=True):
        assert np.abs(other).max() > 0.01
        np.testing.assert_allclose(one, other, atol=1e-5)


def test_weights_that_a_checkpoint_lacks_are_drawn_as_if_there_were_none(tmp_path):
    class Deeper(BertClassifier):
        def __init__(self, config, **kwargs):
            super().__init__(config, **kwargs)
            self.extra = EncoderLayer(config, name="extra")

    config = BertConfig(20, 8, 1, 2, 16)
    (stored := BertModel(config, pooler=False)).save_pretrained(tmp_path)
    for head in (BertClassifier, Deeper):
        with layers.seeded(3):
            expected = head(config)
        expected.encoder.set_weights(
            [*stored.get_weights(), *expected.encoder.pooler.get_weights()]
        )
        with layers.seeded(3):
            opened = head.from_pretrained(tmp_path)
        for ours, theirs in zip(opened.get_weights(), expected.get_weights(), strict=True):
            np.testing.assert_array_equal(ours, theirs)
