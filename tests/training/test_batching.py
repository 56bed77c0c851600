import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medcas_jax.model.default import DefaultConfig
from medcas_jax.model.network import Sizes
from medcas_jax.training import batching, packing
from tests.model.invented import CODES, GROUPS, random_model, random_visits

histories = st.lists(st.one_of(st.integers(2, 6), st.integers(2, 300)), min_size=1, max_size=60)


layouts = st.builds(batching.Layout, st.integers(1, 3), st.sampled_from([None, 100, 2048]), st.integers(1, 2))


@given(histories, st.integers(1, 2000), layouts, st.sampled_from([1, 9999]), st.booleans())
def test_an_epoch_holds_every_visit_and_code_once_in_four_shapes_at_most(
    lengths, size, layout, epochs, by_stay
):
    visits = random_visits(lengths)
    rows = np.flatnonzero(visits.has_wait)
    batches = batching.TrainingBatches(
        visits,
        rows,
        batch_visits=size,
        epochs=epochs,
        layout=layout,
        weights=1 / (1 + visits.position) if by_stay else None,
        graph="own",
    )
    lots = batches.epoch(0, 1)
    built, shards = [batches.build(one) for lot in lots for one in lot.pieces(layout.shards)], layout.shards
    stays = np.concatenate([batch.stay for batch in built])
    np.testing.assert_array_equal(np.sort(stays[stays >= 0]), np.arange(sum(lengths)))
    assert sum(np.sum(batch.code_visit < len(batch.stay) // shards) for batch in built) == visits.codes.nnz
    listed = sum(np.sum(batch.next_group_visit < batch.position.size // shards) for batch in built)
    assert listed == np.unpackbits(visits.groups[rows + 1]).sum()
    weights = [batch.time_weight if by_stay else batch.graph_weight for batch in built]
    assert sum(map(np.sum, weights)) == pytest.approx(len(lots), rel=1e-4)
    assert len({lot.shape for lot in (*lots, *batches.epoch(0, 0))}) <= 3 + (max(lengths) - 1 > size)
    assert len(lots) == batches.steps_per_epoch


def test_batches_that_can_be_cut_hold_like_numbers_of_patients_and_the_same_on_every_device():
    visits = random_visits([3] * 600 + [400] * 50)
    rows = np.flatnonzero(visits.has_wait)

    def patients(layout):
        batches = batching.TrainingBatches(visits, rows, batch_visits=1600, epochs=9999, layout=layout)
        held = [lot.rows[lot.rows >= 0] for lot in batches.epoch(0, 0)]
        return [sorted(stays[visits.position[stays] == 0]) for stays in held]

    on_cpu = patients(batching.Layout(1, 2048, 2))
    assert on_cpu == patients(batching.Layout(3, 65_536))
    assert {len(batch) for batch in on_cpu} == {50}


def test_long_histories_leave_the_others_packed_as_they_were():
    lengths = np.array([*[1, 2, 3] * 100, 9, 20, 700, 1000])
    firsts = np.cumsum(lengths) - lengths
    *ordinary, long = packing.pack_for_training(firsts, lengths, batch_visits=32, epochs=20)
    np.testing.assert_equal(ordinary, packing.pack_for_training(firsts[:-2], lengths[:-2], 32, 20))
    assert (long >= 0).sum(axis=1).tolist() == [1000, 700]


def test_random_edges_come_from_other_visits():
    visits = random_visits([3] * 200)
    batches = batching.TrainingBatches(
        visits, np.flatnonzero(visits.has_wait), batch_visits=20, epochs=1, graph="random"
    )
    batch = batches.build(batches.epoch(0, 0)[0])
    own, sampled = batch.stay[: batch.position.size], batch.stay[batch.graph_weight > 0]
    assert len(sampled) == len(own)
    assert np.isin(sampled, own).mean() < 0.5


def test_a_forecast_depends_on_its_whole_history_and_on_nothing_else():
    visits = random_visits([5, 1000, 3, 20, 2, 7])
    config = DefaultConfig(marker_dim=6, state_dim=5, attention_dim=4, hidden_dim=8)
    network, params, base = random_model(config, Sizes(CODES, GROUPS, GROUPS, 365.0), visits, scale=0.05)
    apply = jax.jit(lambda batch: network.apply({"params": params}, batch, base)[0])

    def forecast(row, rows, visits=visits):
        for lot in batching.forecast_lots(visits, rows):
            if len(found := np.flatnonzero(batching.grid_stays(lot) == row)):
                with jax.default_matmul_precision("highest"):
                    outputs = apply(batching.build(visits, lot))
                return np.append(outputs.group_probs[found[0]], outputs.hazard.log_rate[found[0]])
        raise AssertionError("The row was left out.")

    everyone = np.arange(len(visits.position))
    for row in (2, 1010, 1036):
        np.testing.assert_allclose(forecast(row, np.array([row])), forecast(row, everyone), atol=2e-5)
    never, at_first = visits.groups & 127, visits.groups & 127
    at_first[5, 0] |= 128  # One group, in the first of a thousand visits alone.
    without, with_it = (forecast(1004, everyone, visits._replace(groups=one)) for one in (never, at_first))
    assert np.abs(with_it - without).max() > 1e-4


def test_a_slightly_larger_cohort_meets_the_same_shapes():
    lengths = np.random.default_rng(0).geometric(0.4, 3030).tolist()

    def shapes(visits):
        rows = np.flatnonzero(visits.has_wait)
        batches = batching.TrainingBatches(visits, rows, batch_visits=96, epochs=9, graph="own", rounded=True)
        return {lot.shape for lot in batches.epoch(0, 0)}

    assert shapes(random_visits(lengths[:3000])) == shapes(random_visits(lengths))
