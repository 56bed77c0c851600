import pytest

from medcas_jax.evaluation.findings import RunInfo
from medcas_jax.report.run.provenance import training_section


@pytest.mark.parametrize(
    ("kept", "groups", "said", "has_stalled"),
    [
        (2, [5, 3, 4], "Epoch 2 of 3 was kept: its validation loss, 4.000, was the lowest", False),
        (3, [5, 3, 3.1], "Epoch 3 of 3 was kept: its validation loss, 4.100, was above epoch 2's 4.0", False),
        (1, [3, 4, 5], "Epoch 1 of 3 was kept", True),
        (3, [3, 3.1, 3.2], "was above epoch 1's 4.000", True),
    ],
)
def test_the_report_says_which_epoch_was_kept_and_why(kept, groups, said, has_stalled):
    curves = {"validation loss on groups": groups, "validation loss on time": [1, 1, 1]}
    info = RunInfo("medcas", epochs=3, best_epoch=kept, curves=curves | {"train loss on time": [90, 50, 1]})
    text = training_section(info).blocks[0].text
    assert said in text
    assert ("never fell after epoch 1" in text) == has_stalled
