import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from notes_baseline.models.classifiers import FAMILIES


def test_every_penalty_on_the_path_gets_its_own_optimum():
    rng = np.random.default_rng(0)
    notes = normalize(sparse.random_array((4000, 8000), density=0.01, format="csr", rng=rng))
    labels = (rng.logistic(size=4000) < notes @ rng.normal(0, 2, 8000)).astype(int)
    family = FAMILIES["lr"]
    path = list(zip(family.settings, family.fit(notes, labels, family.settings, 0), strict=True))
    for setting, scorer in path[2::3]:
        exact = LogisticRegression(**setting, solver="newton-cg", tol=1e-9).fit(notes, labels)
        wanted = exact.decision_function(notes)
        assert np.std(scorer.scores(notes) - wanted) < 0.1 * np.std(wanted), setting
