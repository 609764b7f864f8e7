import numpy as np

from livestock_vision.measurement.calibration.features import DIMENSION_COUNTS, extract_geometries
from livestock_vision.structures.masks import Mask
from tests.support.barn_camera import IMAGE_SIZE, make_geometry, render_mask
from tests.support.measurement import REFERENCE_LANDMARKS


def test_silhouette_geometry_finds_hooves_in_either_direction():
    geometries = extract_geometries(REFERENCE_LANDMARKS, Mask.from_array(render_mask(1, 400)))
    assert {name: len(geometry.dimensions) for name, geometry in geometries.items()} == DIMENSION_COUNTS
    geometry = geometries["silhouette"]
    np.testing.assert_allclose(geometry.hooves, make_geometry(1, 400).hooves, atol=2)

    mirrored_mask = Mask.from_array(render_mask(1, 400, mirrored=True))
    mirrored = extract_geometries(REFERENCE_LANDMARKS * (-1, 1), mirrored_mask)["silhouette"]
    np.testing.assert_allclose(mirrored.dimensions, geometry.dimensions, rtol=0.002)
    np.testing.assert_allclose(IMAGE_SIZE[1] - mirrored.hooves[:, 0], geometry.hooves[:, 0], atol=0.5)
