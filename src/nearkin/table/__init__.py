"""From the user's table to numbers: column kinds, encodings and scaling. Frames stop here.

Any input becomes a `Table` (``table``, ``column``, ``levels``, ``frames``, ``spelling``). Fitting
reads the user's wishes (``specs``), summarises the columns (``summaries``), settles what each is
(``kinds``) and how much it counts (``scaling``). The result is a ``layout``, which turns any later
table into points (``fields``), a plain matrix (``expanding``) or a description (``describing``).
"""

from nearkin.table.categories import Levels
from nearkin.table.column import Column
from nearkin.table.encoder import TableEncoder
from nearkin.table.fields import Field
from nearkin.table.specs import unscaled
from nearkin.table.summaries import Summary
from nearkin.table.table import Table

__all__ = ["Column", "Field", "Levels", "Summary", "Table", "TableEncoder", "unscaled"]
