"""Track IDs and `activity.csv`, on masks of known position and speed."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from livestock_vision.counting.counter import CountSettings
from livestock_vision.counting.state import read_state
from livestock_vision.counting.store import CountStore
from livestock_vision.counting.stream_counter import StreamCounter
from livestock_vision.counting.zones import Zones, parse_zones
from livestock_vision.inference.frames import FrameResult, LiveFrame
from livestock_vision.inference.sources import InputSource
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask
from tests.support.count_outputs import read_rows

SIZE = (120, 480)
LENGTH = 40
TWO_PENS = parse_zones(
    {"pens": {"top": [[0, 0], [480, 0], [480, 60], [0, 60]], "bottom": [[0, 60], [480, 60], [480, 120], [0, 120]]}}
)
RNG = np.random.default_rng(0)


def open_store(timestamp=6000.0):
    state = read_state(Path()) if Path("state.json").exists() else None
    return closing(CountStore(Path(), is_live=True, has_gates=False, state=state, clock=lambda: timestamp))


def create_counter(store, zones=None):
    return StreamCounter("camera", CountSettings(zones or Zones(), ["pig"], 0.5), store)


def count_frame(counter, time_s, positions, mask_offset=0):
    """Count a rectangle at each (left, top) of `positions`, whose mask is `mask_offset` pixels to its right."""
    image = RNG.integers(60, 68, (*SIZE, 3), np.uint8)
    masks = []
    for left, top in np.rint(positions).astype(int):
        image[top : top + 16, left : left + LENGTH] += 120
        dense_mask = np.zeros(SIZE, bool)
        dense_mask[top : top + 16, left + mask_offset : left + mask_offset + LENGTH] = True
        masks.append(Mask.from_array(dense_mask))
    predictions = Instances(SIZE, masks, [0] * len(masks), ["pig"], scores=[0.9] * len(masks))
    frame = LiveFrame(round(25 * time_s), time_s, image, 0)
    return counter.process_frame(FrameResult(InputSource(Path(), "camera"), frame, predictions=predictions))


@pytest.mark.parametrize("fps", [1.2, 12.5])
@pytest.mark.parametrize("speed", [0.2, 1.0])
def test_speed_and_moving_fraction_by_zone(speed, fps):
    with open_store() as store:
        counter = create_counter(store, TWO_PENS)
        for time_s in np.arange(0, 8, 1 / fps).tolist():
            record = count_frame(counter, time_s, [(100 + speed * LENGTH * time_s, 5), (20, 35), (20, 90)])
        assert record.tracks == [1, 2, 3]
        top, bottom = counter.activity.finish_minute()
    assert (top["mean_count"], top["moving_fraction"]) == (2, 0.5)
    assert top["mean_speed"] == pytest.approx(speed / 2, rel=0.05)
    assert (bottom["mean_count"], bottom["moving_fraction"], bottom["mean_speed"]) == (1, 0, 0)


def test_flickering_mask_of_a_sleeping_animal_is_still():
    with open_store() as store:
        counter = create_counter(store)
        for time_s in range(8):
            count_frame(counter, time_s, [(100, 50)], mask_offset=10 * (time_s % 2))
        [row] = counter.activity.finish_minute()
    assert (row["moving_fraction"], row["mean_speed"]) == (0, 0)


@pytest.mark.parametrize("is_row_written", [False, True])
def test_minute_has_one_row_and_ids_are_not_reused_after_crash(is_row_written):
    with open_store() as store:
        counter = create_counter(store)
        count_frame(counter, 1, [(100, 50)])
        store.save_progress()
        assert count_frame(counter, 2, [(100, 50), (300, 50)]).tracks == [1, 2]
        if is_row_written:
            counter.activity.finish_minute()
    with open_store(timestamp=6070.0) as store:
        assert count_frame(create_counter(store), 0, [(200, 50)]).tracks == [3]
    assert [(row["time_s"], row["frames"]) for row in read_rows("activity.csv")] == [
        ("0.0", "2" if is_row_written else "1")
    ]
