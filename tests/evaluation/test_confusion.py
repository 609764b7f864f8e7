from livestock_vision.evaluation.confusion import assign_predictions, compute_confusion_matrix
from tests.support.evaluation import make_squares


def test_confusion_matrix_counts_false_negatives_false_positives_and_misclassifications():
    targets = make_squares([(0, 0), (20, 0), (40, 0)], [0, 0, 1])
    corners = [(0, 1), (0, 0), (20, 0), (60, 60), (30, 60)]
    predictions = make_squares(corners, [1, 0, 2, 1, 0], [0.9, 0.8, 0.7, 0.6, 0.5])
    assignment = assign_predictions(predictions, targets, crowds=make_squares([(30, 60)], [0]))
    expected_matrix = [[1, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0], [0, 2, 0, 0]]
    assert compute_confusion_matrix([assignment], 3).tolist() == expected_matrix
    assert len(assignment.false_negatives) == 2
    assert assignment.error_count == 5
