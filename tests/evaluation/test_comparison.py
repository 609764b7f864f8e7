from pathlib import Path

import pytest

from livestock_vision.evaluation.comparison import group_evaluations
from livestock_vision.evaluation.storage import EvaluationMetadata, StoredEvaluation


def make_evaluation(run_name, seed, model_args=None, data_args=None):
    config = {
        "seed_everything": seed,
        "trainer": {"max_epochs": 10},
        "model": {"class_path": "livestock_vision.MPDFDetSeg", "init_args": {"size": "n", **(model_args or {})}},
        "data": {"class_path": "livestock_vision.DeerDataModule", "init_args": {"root": run_name, **(data_args or {})}},
    }
    metadata = EvaluationMetadata(
        fingerprint="abc",
        data="data",
        split="test",
        images=1,
        threshold=0.5,
        count_threshold=0.5,
        per_class={},
        notes=[],
        checkpoint=f"{run_name}/checkpoints/best.ckpt",
        config=config,
    )
    return StoredEvaluation(Path(run_name), metadata, scores=None, metrics={})


def count_seeds_by_model(evaluations, names=()):
    return {model.name: len(model.evaluations) for model in group_evaluations(evaluations, names)}


def test_group_evaluations_ignores_seed_dataset_root_and_null_config_keys():
    evaluations = [make_evaluation("old", 0), make_evaluation("new", 1, {"classes": None}, {"transforms": None})]
    assert count_seeds_by_model(evaluations) == {"old": 2}


@pytest.mark.parametrize(("seed", "model_args"), [(0, {}), (1, {"size": "s"}), (1, {"classes": ["pig"]})])
def test_group_evaluations_separates_duplicate_seeds_and_different_recipes(seed, model_args):
    evaluations = [make_evaluation("first", 0), make_evaluation("second", seed, model_args)]
    assert count_seeds_by_model(evaluations) == {"first": 1, "second": 1}


def test_group_evaluations_prefers_explicit_names_to_recipes():
    evaluations = [make_evaluation("a", 0), make_evaluation("b", 1), make_evaluation("c", 0, {"size": "s"})]
    assert count_seeds_by_model(evaluations, ["x", "y", "x"]) == {"x": 2, "y": 1}


def test_group_evaluations_disambiguates_duplicate_run_names():
    assert count_seeds_by_model([make_evaluation("run", 0), make_evaluation("run", 0)]) == {"run": 1, "run (2)": 1}
