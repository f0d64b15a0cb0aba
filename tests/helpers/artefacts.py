"""Simulated pen marks, bubble rims, tints and immunostains."""

import cv2
import numpy as np


def apply_colour_filter(image, colour, mask=None):
    """Return `image` seen through a filter of `colour`, everywhere or where `mask` is 255."""
    coverage = 1 if mask is None else cv2.GaussianBlur(mask, (0, 0), 2)[..., None] / np.float32(255)
    return np.rint(image * (np.float32(colour) / 255) ** coverage).astype(np.uint8)


def add_stroke(image, start, end, width, colour):
    mask = cv2.line(np.zeros(image.shape[:2], np.uint8), start, end, 255, width)
    return apply_colour_filter(image, colour, mask)


def add_rim(image, centre, radius, width, colour):
    mask = cv2.circle(np.zeros(image.shape[:2], np.uint8), centre, radius, 255, width)
    return apply_colour_filter(image, colour, mask)


def restain_image(image, counterstain, chromogen=None, positive=np.s_[:]):
    """Redraw an image's density in a counterstain, with a chromogen in the `positive` part.

    A stain is given as the colour that it has at unit density.
    """
    density = -np.log(np.maximum(image[..., 1:2], 1) / np.float32(255))
    transmission = (np.float32(counterstain) / 255) ** density
    if chromogen:
        transmission[positive] *= (np.float32(chromogen) / 255) ** density[positive]
    return np.rint(255 * transmission).astype(np.uint8)
