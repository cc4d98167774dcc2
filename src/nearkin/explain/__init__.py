"""The comparables behind a prediction.

``building`` runs the search and the voter that make the prediction, and keeps its terms in the
``result``; ``experience`` adds how far off a plain model may be. ``records`` turns a result into
plain data or a frame, and ``layout`` lays the records out for people.
"""

from nearkin.explain.explanation import Explanation

__all__ = ["Explanation"]
