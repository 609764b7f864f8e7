"""The `ablate` command."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livestock_vision.checkpoints.lookup import LAST_CHECKPOINT
from livestock_vision.commands.compare import CompareResult, write_comparison
from livestock_vision.commands.fit import fit
from livestock_vision.commands.test import test
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.media.discovery import get_natural_sort_key
from livestock_vision.reports.comparison_report import COMPARISON_OUTPUTS, TABLE_FILENAME
from livestock_vision.training.configs import (
    Config,
    find_config,
    get_bundled_path,
    get_command_entry,
    is_bundled,
    list_bundled_tables,
    list_config_names,
    load_new_run_configs,
)
from livestock_vision.training.lightning_cli import resolve_config
from livestock_vision.utils.files import write_json
from livestock_vision.utils.mappings import drop_null_values
from livestock_vision.utils.output_directory import OutputDirectory
from livestock_vision.utils.text import read_json

logger = logging.getLogger(__name__)

PLAN_FILENAME = "ablation.json"
MAX_SEEDS = 100

_ROW_PATTERN = "*.y*ml"
_OUTPUT_NAMES = (PLAN_FILENAME, "rows", *COMPARISON_OUTPUTS)


@dataclass(frozen=True)
class AblationRow:
    """One row of a table.

    Attributes:
        name: The stem of the row's config file.
        config_names: The base configs, followed by the row's config.
        recipe: The resolved training config.
        refine: The row's `refine:` entry, which affects only testing.
    """

    name: str
    config_names: list[str | Path]
    recipe: Config
    refine: bool


def ablate(
    table: str | Path,
    config: str | Path | Sequence[str | Path] = (),
    seeds: int = 1,
    out: str | Path | None = None,
    overwrite: bool = False,
    arguments: Sequence[str] = (),
    **sections: Any,
) -> CompareResult:
    """Train and test each row of a table, then compare the rows with the first.

    Args:
        table: A directory with one config per row, or a bundled table such as `paper/deer_table6`.
        config: A base config for every row. By default the paper's recipe for a bundled table.
        seeds: The number of runs per row, with consecutive seeds.
        out: The output directory. An interrupted ablation in it is resumed. By default a new directory under `runs/`.
        overwrite: Whether to replace an earlier ablation in `out`.
        arguments: Config options for every row, in command line syntax.
        **sections: Config options for every row by section, as for `fit`.
    """
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"--seeds must be from 1 to {MAX_SEEDS}; got {seeds}.")
    table_directory = _find_table(table)
    base_configs = list_config_names(config)
    if not base_configs and is_bundled(table_directory):
        species = table_directory.name.partition("_")[0]
        base_configs = [f"paper/{species}.yaml"]

    # Resolving every row first rejects an error in the last row before the first is trained.
    row_paths = sorted(table_directory.glob(_ROW_PATTERN), key=get_natural_sort_key)
    rows = [_resolve_row(path, base_configs, sections, arguments) for path in row_paths]
    plan = {row.name: row.recipe | {"refine": row.refine} for row in rows}
    resume = out is not None and _should_resume(Path(out).expanduser(), plan, overwrite)

    with OutputDirectory(
        out,
        "ablate",
        overwrite=overwrite,
        resume=resume,
        inputs=[*row_paths, *map(find_config, base_configs)],
        output_names=_OUTPUT_NAMES,
        default_name=table_directory.name,
    ) as output:
        directory = output.create()
        if not resume:
            write_json(directory / PLAN_FILENAME, plan)
        logger.info("If interrupted, the same command with --out %s resumes.", directory)

        existing_files = _list_reusable_files(output, directory)
        score_directories = []
        for seed_offset in range(seeds):
            for row in rows:
                seed = int(row.recipe["seed_everything"]) + seed_offset
                # Rows that differ only in how they are tested use the run of the first of them.
                training_row = next(other for other in rows if other.recipe == row.recipe)
                run_directory = directory / "rows" / f"{training_row.name}-seed{seed}"
                score_directory = directory / "rows" / f"{row.name}-seed{seed}" / "test"
                score_directories.append(score_directory)
                if score_directory / "metrics.json" in existing_files:
                    continue

                logger.info("Row %s, seed %d", row.name, seed)
                if row is training_row and run_directory / LAST_CHECKPOINT in existing_files:
                    fit(ckpt_path=run_directory)
                elif row is training_row:
                    row_arguments = [*arguments, f"--seed_everything={seed}"]
                    fit(row.config_names, out=run_directory, overwrite=True, arguments=row_arguments, **sections)
                test(run_directory, out=score_directory, overwrite=True, refine=row.refine)
        return write_comparison(score_directories, directory, _get_display_names(rows) * seeds)


def _find_table(table: str | Path) -> Path:
    for directory in (Path(table).expanduser(), get_bundled_path(table)):
        if any(directory.glob(_ROW_PATTERN)):
            return directory.resolve()
    bundled_names = format_truncated_list(list_bundled_tables())
    raise InputError(f"{table} is not a directory of configs. Pass one, or a bundled table: {bundled_names}.")


def _resolve_row(
    path: Path, base_configs: Sequence[str | Path], sections: Config, arguments: Sequence[str]
) -> AblationRow:
    config_names = [*base_configs, path]
    resolved = resolve_config([*load_new_run_configs(config_names), sections], arguments)
    if resolved.trainer.world_size > 1:
        raise InputError(
            f"`ablate` trains on one device, but row {path.stem} uses {resolved.trainer.world_size}. "
            "Train each row with `livestock fit`, then run `livestock compare`."
        )
    recipe = resolved.config | {"init_from": get_command_entry(config_names, "init_from", str)}
    return AblationRow(path.stem, config_names, recipe, bool(get_command_entry(config_names, "refine", bool)))


def _should_resume(directory: Path, plan: dict[str, Config], overwrite: bool) -> bool:
    """Return whether `directory` holds an ablation of the same plan that should be continued."""
    plan_path = directory / PLAN_FILENAME
    if not plan_path.exists():
        return False
    if _normalize_plan(read_json(plan_path)) == _normalize_plan(plan):
        # An interrupted command that had --overwrite is repeated with it, and must not start again.
        is_finished = (directory / TABLE_FILENAME).exists()
        return not (overwrite and is_finished)
    if not overwrite:
        raise InputError(
            f"--out {directory} holds an ablation with other settings. "
            "Pass the same settings, a different --out, or --overwrite true."
        )
    return False


def _normalize_plan(plan: Any) -> Any:
    """Remove None values and `refine: false`, so that an unset option does not make two plans differ."""
    plan = drop_null_values(plan)
    for row in plan.values() if isinstance(plan, dict) else ():
        if isinstance(row, dict) and row.get("refine") is False:
            del row["refine"]
    return plan


def _list_reusable_files(output: OutputDirectory, directory: Path) -> set[Path]:
    """Return the existing files that belong to the current plan.

    Overwriting an unrecorded ablation leaves its rows behind, so with a recorded plan only recorded files count.
    """
    recorded_files = set(output.list_recorded_files())
    if directory / PLAN_FILENAME in recorded_files:
        return recorded_files
    return set((directory / "rows").rglob("*"))


def _get_display_names(rows: Sequence[AblationRow]) -> list[str]:
    """Return the row names without their numeric prefixes, unless that makes two of them equal."""
    short_names = [re.sub(r"^\d+_(?=.)", "", row.name) for row in rows]
    return short_names if len(set(short_names)) == len(rows) else [row.name for row in rows]
