import contextlib
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from scalable_agent_v2.errors import RunError
from scalable_agent_v2.replay import shards
from scalable_agent_v2.replay.codec import UnrollCodec
from scalable_agent_v2.replay.ratio import num_replayed
from scalable_agent_v2.replay.reservoir import Reservoir
from scalable_agent_v2.replay.retention import entries_of
from scalable_agent_v2.structs import ActorOutput, AgentOutput, StepOutput

PATH = Path("replay.sqlite")


def offer(reservoir, start, end):
    ids = np.arange(start, end)
    keys = np.random.default_rng(start).random(len(ids))
    reservoir.store(entries_of(ids, keys, ids % 2), ids[:, None].view(np.uint8), None)


def save(reservoir, count):
    with reservoir.saving(count):
        pass


def held(reservoir):
    ids = reservoir.entries["number"].tolist()
    assert reservoir.read(np.arange(len(reservoir))).view(np.int64).ravel().tolist() == ids
    return set(ids)


def test_early_and_late_unrolls_are_kept_equally_often_across_a_resume():
    with contextlib.closing(Reservoir(PATH, 2000, 8, 0)) as reservoir:
        offer(reservoir, 0, 12_000)
        save(reservoir, 12_000)
        offer(reservoir, 12_000, 15_000)  # Lost with the process.
    with contextlib.closing(Reservoir(PATH, 2000, 8, 12_000)) as reservoir:
        offer(reservoir, 12_000, 30_000)
        ids = held(reservoir)
    assert len(ids) == 2000
    assert stats.chisquare(np.histogram(list(ids), 10, (0, 30_000))[0]).pvalue > 0.01


@pytest.mark.parametrize("heap_size", [1, 8, 8192])
def test_the_highest_keys_are_kept_and_their_tasks_counted(heap_size, monkeypatch):
    monkeypatch.setattr("scalable_agent_v2.replay.retention._HEAP_SIZE", heap_size)
    highest = np.random.default_rng(0).random(3000).argsort()[-100:]
    odd = (highest % 2).mean()
    for offered in (0, 3000):
        with contextlib.closing(Reservoir(PATH, 100, 8, offered)) as reservoir:
            if not offered:
                offer(reservoir, 0, 3000)
                save(reservoir, 3000)
            assert held(reservoir) == set(highest.tolist())
            assert reservoir.task_shares(3) == pytest.approx([1 - odd, odd, 0])


@pytest.mark.parametrize("seed", range(4))
def test_keys_of_any_size_are_ranked_and_ties_go_to_the_older_across_resumes(seed, monkeypatch):
    monkeypatch.setattr("scalable_agent_v2.replay.retention._HEAP_SIZE", 4)
    keys = np.random.default_rng(seed).normal(size=900).round(seed) * 1000 - 5000
    for ids in np.arange(900).reshape(9, 100):
        with contextlib.closing(Reservoir(PATH, 60, 8, int(ids[0]))) as reservoir:
            reservoir.store(entries_of(ids, keys[ids], 0), ids[:, None].view(np.uint8), None)
            save(reservoir, int(ids[-1]) + 1)
            assert held(reservoir) == {*np.argsort(-keys[: ids[-1] + 1], kind="stable")[:60]}


@pytest.mark.parametrize("back", [1, 2])
def test_both_kept_checkpoints_get_their_own_reservoir_back_and_the_file_stays_small(back):
    history = []
    with contextlib.closing(Reservoir(PATH, 50, 8, 0)) as reservoir:
        for end in range(100, 3001, 100):
            offer(reservoir, end - 100, end)
            save(reservoir, end)
            history.append((end, held(reservoir)))
    with contextlib.closing(sqlite3.connect(PATH)) as database:
        assert database.execute("SELECT count(*) FROM unrolls").fetchone()[0] < 70
    count, expected = history[-back]
    with contextlib.closing(Reservoir(PATH, 50, 8, count)) as reservoir:
        assert held(reservoir) == expected


def test_another_number_of_hosts_loses_no_unroll():
    with contextlib.closing(Reservoir(PATH, 600, 8, 0)) as reservoir:
        offer(reservoir, 0, 600)
        save(reservoir, 600)
    for hosts in (3, 2, 1):
        shards.share_out(PATH, hosts, batch_size=6)
        assert len(list(Path().glob("*.sqlite"))) == hosts
        for host in range(hosts):
            with contextlib.closing(
                Reservoir(shards.shard_path(PATH, host), 600, 8, 600, expected=600 // hosts)
            ) as own:
                assert held(own) == {i for i in range(600) if i % 6 // (6 // hosts) == host}


@pytest.mark.parametrize("content", [b"", b"not a database" * 100])
def test_a_lost_or_damaged_file_is_named(content):
    PATH.write_bytes(content)
    with pytest.raises(RunError, match="replay.sqlite is damaged"):
        Reservoir(PATH, 50, 8, 100)


@pytest.mark.parametrize("ratio", [0, 0.01, 0.25, 1 / 3, 1])
def test_fractions_of_an_unroll_carry_over(ratio):
    assert sum(num_replayed(update, 2, ratio) for update in range(300)) == round(600 * ratio)


@pytest.mark.parametrize("seed", range(3))
def test_the_codec_returns_what_it_packed(seed):
    random = np.random.default_rng(seed)
    length, size = random.integers(1, 6, 2)

    def field(dtype, *shape):
        return tf.constant(
            (100 * random.random(shape) * random.integers(2, size=shape)).astype(dtype)
        )

    flags = [field(bool, length + 1, size) for _ in range(3)]
    seen = field("uint8", length + 1, size, 3, 2, 5), field("int32", length + 1, size, 4)
    acted = (
        field("int32", length, size),
        field("float32", length, size, 6),
        field("float32", length, size),
    )
    steps = StepOutput(field("float32", length + 1, size), *flags, seen)
    unrolls = ActorOutput((field("float32", size, 7),), steps, AgentOutput(*acted))
    stored = {"b": field("int32", length, size, 2), "a": field(bool, length, size)}
    codec = UnrollCodec(tf.nest.map_structure(tf.TensorSpec.from_tensor, unrolls), stored)
    rows = codec.pack(*(packed := (unrolls, field("float32", size, 6), stored)))
    tf.nest.map_structure(np.testing.assert_array_equal, codec.unpack(rows), packed)
    tf.nest.map_structure(np.testing.assert_array_equal, codec.view(rows.numpy()), unrolls)
