"""Real programs. Each is a generator that yields an exact result after every step, and is parked there."""

import hashlib


def digest(array):
    """Of every byte of a NumPy array, so that results are equal only if every bit is."""
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]
