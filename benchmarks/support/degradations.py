"""Simulated camera faults. Each takes linear RGB from 0 to 1, and a severity from 0 (mild) to 1 (severe)."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from livestock_vision.media.images import ImageArray

LinearImage = NDArray[np.floating]
GAMMA = 2.2


def generate_texture(image: LinearImage, cell_count: int, rng: Generator) -> LinearImage:
    """Return (H, W, 1) smooth noise of about unit variance, with `cell_count` cells along each axis."""
    cells = rng.standard_normal((cell_count, cell_count), np.float32)
    return np.asarray(cv2.resize(cells, image.shape[1::-1], interpolation=cv2.INTER_CUBIC), np.float32)[..., None]


def apply_disk_blur(image: LinearImage, relative_radius: float) -> LinearImage:
    radius = max(round(relative_radius * max(image.shape)), 1)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2).astype(np.float32)
    return np.asarray(cv2.filter2D(image, -1, kernel / kernel.sum()), image.dtype).reshape(image.shape)


def draw_edge_blob(image: LinearImage, area_fraction: float, rng: Generator) -> LinearImage:
    """Return the (H, W, 1) mask of an irregular shape that enters from a random point of the border."""
    height, width = image.shape[:2]
    center = rng.permutation([float(rng.integers(2)), rng.uniform()])
    y, x = np.mgrid[:height, :width]
    distances = np.hypot(y / height - center[0], x / width - center[1])[..., None]
    distances += 0.05 * generate_texture(image, 6, rng)
    return (distances < np.quantile(distances, area_fraction)).astype(np.float32)


def blend(image: LinearImage, overlay: LinearImage | float, alpha: LinearImage | float) -> LinearImage:
    return image + alpha * (overlay - image)


def defocus(image: LinearImage, severity: float, rng: Generator) -> LinearImage:
    return apply_disk_blur(image, 0.005 + 0.03 * severity)


def shake(image: LinearImage, severity: float, rng: Generator) -> LinearImage:
    """Blur along a curved path."""
    length = round((0.02 + 0.07 * severity) * max(image.shape))
    angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.15, length).cumsum()
    path = np.stack([np.cos(angles), np.sin(angles)]).cumsum(1)
    kernel = np.zeros((2 * length + 1,) * 2, np.float32)
    np.add.at(kernel, tuple((path - path.mean(1, keepdims=True) + length).round().astype(int)), 1 / length)
    return np.asarray(cv2.filter2D(image, -1, kernel), image.dtype)


def fog_lens(image: LinearImage, severity: float, rng: Generator) -> LinearImage:
    scattered = blend(apply_disk_blur(image, 0.06), rng.uniform(0.3, 0.6), 0.6)
    return blend(image, scattered, (0.65 + 0.3 * severity + 0.04 * generate_texture(image, 4, rng)).clip(0, 1))


def soil_lens(image: LinearImage, severity: float, rng: Generator) -> LinearImage:
    """Add a film of dust, and defocused splashes of mud."""
    texture = generate_texture(image, 12, rng)
    splashes = apply_disk_blur((texture > np.quantile(texture, 0.85 - 0.5 * severity)).astype(np.float32), 0.025)
    dusty = blend(image, apply_disk_blur(image, 0.02), 0.3 + 0.5 * severity)
    return blend(dusty, np.array([0.1, 0.07, 0.04]) * rng.uniform(0.3, 2), splashes)


def cover_with_hand(image: LinearImage, severity: float, rng: Generator) -> LinearImage:
    skin = np.array([0.6, 0.3, 0.2]) * rng.uniform(0.05, 1) * (1 + 0.25 * generate_texture(image, 5, rng))
    return blend(image, skin, apply_disk_blur(draw_edge_blob(image, 0.3 + 0.45 * severity, rng), 0.03))


def cover_with_cloth(image: LinearImage, severity: float, rng: Generator) -> LinearImage:
    """Cover with folded cloth of any color, from nearly sharp to defocused."""
    folds = np.sin(3 * generate_texture(image, 4, rng))
    cloth = rng.uniform(0, 1, 3) ** GAMMA * (1 + 0.25 * folds + 0.2 * generate_texture(image, 120, rng))
    radius = rng.uniform(0.003, 0.03)
    mask = draw_edge_blob(image, 0.3 + 0.45 * severity, rng)
    return blend(image, apply_disk_blur(cloth.astype(np.float32), radius), apply_disk_blur(mask, radius))


def cover_with_cobweb(image: LinearImage, severity: float, rng: Generator) -> LinearImage:
    """Add defocused threads that reflect the camera's lamp."""
    height, width = image.shape[:2]
    threads = np.zeros((height, width, 1), np.float32)
    hub = rng.uniform(0, 1, 2) * (width, height)
    for _ in range(round(15 + 90 * severity)):
        start, direction = hub + rng.normal(0, 0.12 * width, 2), rng.normal(0, width, 2)
        cv2.line(threads, start.astype(int).tolist(), (start + direction).astype(int).tolist(), 1, width // 80 + 1)
    return blend(image, rng.uniform(0.4, 1.2), apply_disk_blur(threads, 0.015))


def dim_lights(image: LinearImage, severity: float, rng: Generator) -> LinearImage:
    return image * (0.35 * 0.1**severity) ** GAMMA


def amplify_noise(image: LinearImage, severity: float, rng: Generator) -> LinearImage:
    """Simulate few photons, and an automatic gain that restores part of the brightness."""
    photon_count = 20 * 0.05**severity
    electrons = rng.poisson(image * photon_count) + rng.normal(0, 0.5, image.shape)
    return electrons / photon_count * rng.uniform(0.15, 0.6)


def overexpose(image: LinearImage, severity: float, rng: Generator) -> LinearImage:
    return image * 2 ** (2 + 4 * severity)


def add_glare(image: LinearImage, severity: float, rng: Generator) -> LinearImage:
    height, width = image.shape[:2]
    y, x = np.mgrid[:height, :width]
    distances = np.hypot(y - rng.uniform(0, height / 2), x - rng.uniform(0, width)) / max(height, width)
    return image + 3 / (1 + (distances[..., None] / (0.1 + 0.3 * severity)) ** 2) * np.array([1, 0.95, 0.85])


DEGRADATIONS: dict[str, Callable[[LinearImage, float, Generator], LinearImage]] = {
    "defocus": defocus,
    "motion blur": shake,
    "fogged lens": fog_lens,
    "dirty lens": soil_lens,
    "hand": cover_with_hand,
    "cloth": cover_with_cloth,
    "cobweb": cover_with_cobweb,
    "lights off": dim_lights,
    "sensor noise": amplify_noise,
    "overexposure": overexpose,
    "glare": add_glare,
    "JPEG": lambda image, severity, rng: image,
}


def degrade_image(image: ImageArray, name: str, severity: float, rng: Generator) -> ImageArray:
    """Apply one of `DEGRADATIONS`, then a camera's read noise, timestamp and compression."""
    linear = DEGRADATIONS[name]((image / np.float32(255)) ** GAMMA, severity, rng)
    encoded = 255 * linear.clip(0, 1) ** (1 / GAMMA) + rng.uniform(0, 3) * rng.standard_normal(image.shape, np.float32)
    pixels = encoded.round().clip(0, 255).astype(np.uint8)
    if rng.uniform() < 0.5:
        cv2.putText(pixels, "CAM 2  03/11 06:42:17", (8, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255), 1)
    quality = round(20 - 16 * severity) if name == "JPEG" else int(rng.integers(60, 95))
    _, jpeg = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))
