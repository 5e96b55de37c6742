"""Write a scorer: a function from Prometheus series to scores, and `serve`. See docs/reference/scorers.md.

These five names are the public API. The modules of this package are not.
"""

from berth.scorers.api import Score, Scorer, Series, per_series
from berth.scorers.server import serve

__all__ = ["Score", "Scorer", "Series", "per_series", "serve"]
