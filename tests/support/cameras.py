"""Helpers for the tests of the camera drivers."""

import cv2
import numpy as np
import psutil


def list_worker_processes():
    return [child for child in psutil.Process().children() if "worker_process" in " ".join(child.cmdline())]


def save_image(path, value, dtype="u1"):
    cv2.imwrite(path, np.full((6, 8), value, dtype))
