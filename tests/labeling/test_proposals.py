import numpy as np
import pytest
from PIL import Image

import livestock_vision as lv
from livestock_vision.datasets.store import RecordState
from livestock_vision.evaluation.uncertainty import compute_uncertainty
from livestock_vision.labeling.project import LabelingProject, MissingRecordState
from livestock_vision.labeling.proposals import generate_proposals
from tests.support.labeling import create_unlabeled_dataset


@pytest.mark.slow
def test_proposals_are_excluded_from_training_until_accepted(trained_run):
    source_directory = trained_run.parent / "data/test"
    gt_samples = lv.read_dataset(source_directory).samples
    root = create_unlabeled_dataset(source_directory, 6)
    Image.new("RGB", (160, 120), "gray").save(root / "blank.jpg")
    (root / "corrupt.jpg").write_text("")

    project = LabelingProject(root)
    generate_proposals(project, trained_run)
    project.sort_by_uncertainty()
    blank_image, *images, corrupt_image = project.images.values()
    assert blank_image.name == "blank.jpg"
    assert (corrupt_image.name, corrupt_image.state) == ("corrupt.jpg", MissingRecordState.NEW)
    uncertainties = [image.uncertainty for image in images]
    assert uncertainties == sorted(uncertainties, reverse=True)
    assert not lv.read_dataset(root).samples

    accepted_image = max(images, key=lambda image: image.instance_count)
    record, revision = project.load_record(accepted_image)
    expected_masks = lv.load(trained_run)(accepted_image.path).masks
    assert tuple(annotation.mask for annotation in record.annotations) == expected_masks
    record.state = RecordState.DONE
    accepted_revision = project.save_record(accepted_image, record, revision)

    generate_proposals(LabelingProject(root), trained_run / "checkpoints/last.ckpt")
    assert project.store.get_revision(accepted_image.name) == accepted_revision
    summary = lv.inspect(root).summary
    assert (summary["images"], summary["model_labelled_images"]) == (1, 1)
    gt_count = len(gt_samples[int(accepted_image.path.stem)].instances)
    assert abs(summary["instances"] - gt_count) <= 3


def test_uncertainty_increases_as_scores_approach_threshold():
    scores_by_image = ([0.99, 0.98], [0.99, 0.7], [0.99, 0.31], [0.31, 0.29], [])
    uncertainties = [compute_uncertainty(np.array(scores), threshold=0.3) for scores in scores_by_image]
    assert uncertainties == sorted(set(uncertainties))
