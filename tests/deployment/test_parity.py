import numpy as np
import pytest

from livestock_vision.deployment.parity import ParityResult, compute_count_drift, describe_parity_failure


def make_result(mask_ap_change, agreement, count_drift=0):
    return ParityResult(
        mask_ap=0.5,
        count_mae=1,
        mask_ap_change=mask_ap_change,
        count_mae_change=0,
        agreement=agreement,
        count_drift=count_drift,
    )


@pytest.mark.parametrize(
    ("precision", "mask_ap_change", "agreement", "expected_substring"),
    [("fp32", 0.006, 1, "0.005"), ("fp32", 0, 0.5, "50%"), ("int8", -0.011, 1, "--max_ap_loss")],
)
def test_result_outside_tolerance_fails(precision, mask_ap_change, agreement, expected_substring):
    result = make_result(mask_ap_change, agreement)
    assert expected_substring in describe_parity_failure(result, precision, 0.01, 0.02)


@pytest.mark.parametrize(("precision", "mask_ap_change", "agreement"), [("int8", 0.02, 1), ("bf16", -0.009, 0.9)])
def test_result_within_tolerance_passes(precision, mask_ap_change, agreement):
    assert describe_parity_failure(make_result(mask_ap_change, agreement), precision, 0.01, 0.02) is None


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_count_drift_fails_at_equal_ap(precision):
    assert "--max_count_drift" in describe_parity_failure(make_result(0, 1, count_drift=0.03), precision, 0.01, 0.02)


@pytest.mark.parametrize(
    ("counts", "expected_drift"),
    [
        ([[25, 25], [25, 25]], 0),
        ([[24, 25], [25, 25]], 0),
        ([[22, 25], [22, 25]], 0.05),
        ([[22, 25], [28, 25]], 0.05),  # the errors cancel in the total
        ([[22, 28], [22, 28]], 0.11),  # the classes are confused
    ],
)
def test_count_drift(counts, expected_drift):
    reference_counts = np.full((2, 2), 25)
    assert compute_count_drift(np.array(counts), reference_counts, reference_counts) == pytest.approx(expected_drift)
