"""What happened that may let a waiting pod fit."""

from enum import Flag, auto


class Change(Flag):
    NOTHING = 0
    NODE = auto()
    POD_ARRIVED = auto()
    POD_LEFT = auto()
    STORAGE = auto()
    NAMESPACE = auto()
    GANG = auto()
    CLAIM = auto()
    """A ResourceClaim or a template of one has appeared."""
    DEVICES = auto()
