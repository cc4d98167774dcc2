"""The comparables behind a prediction.

`builder` runs the search and the prediction head that make the prediction, as a `request` asks,
and keeps every term of the sum in an `Explanation`. For a plain model, `leave_one_out` adds the
intervals and the flag for a far case. `overrides` reads a user's own choice of comparables, and
`choosing` applies it.

The other modules compute nothing new. `export` turns an explanation into one plain record for each
query, with the sentences of `notes`, and `frame` turns it into a frame. `render` lays a record out
as a `Page`, which the terminal and notebooks display. `nearkin.report` makes its grids from the
same records.
`reasons` words an Auto model's reasons, and `what_if` explains a changed case twice more. `amounts`
formats the figures, here and in the packages above.
"""

from nearkin.explain.explanation import Explanation
from nearkin.explain.what_if import WhatIf

__all__ = ["Explanation", "WhatIf"]
