import numpy as np
import pytest

import simcut


@pytest.mark.parametrize("metric", ["mcc", "roc_auc", "spearman_r"])
def test_uncertified_system_is_unfit_under_any_metric(metric, rng):
    labels = np.arange(600) % 2
    scores = {"strong": 6 * labels + rng.normal(size=600), "weak": rng.normal(0.2 * labels)}
    comparison = simcut.compare_scores(
        labels, scores, metric=metric, min_precision=0.9, n_resamples=99
    )
    verdicts = [system.verdict for system in (*comparison.systems, comparison.baseline)]
    assert verdicts == ["chosen", "unfit", "unfit"]
