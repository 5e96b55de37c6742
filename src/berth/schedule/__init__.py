"""Choosing a node for a pod: `core` decides, `plugins` hold the rules, `live` binds."""
