"""The table-to-numbers step of every estimator, as a scikit-learn transformer."""

from collections.abc import Iterable, Mapping
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from nearkin._utils.typing import Floats, Mask, TableLike
from nearkin.distances.points import Points, Scales
from nearkin.table import expanding
from nearkin.table.column_map import ColumnMap
from nearkin.table.describing import Description, describe
from nearkin.table.entities import EntityGroups, entity_groups, entity_keys
from nearkin.table.expanding import Matrix
from nearkin.table.fields import Field
from nearkin.table.scaling import add_levels, fit_schema
from nearkin.table.schema import Schema
from nearkin.table.specs import ColumnsArgument, Keys, ScaleArgument, TableSpec, read_spec, unscaled
from nearkin.table.summaries import Summary
from nearkin.table.summarising import summarise
from nearkin.table.table import Header, Table


class TableEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turn a table of numbers, text and dates into numbers that suit a distance.

    `fit` settles each column's kind, levels and scale, and `summary` shows them. Later tables are
    matched by column name and read in the same way.

    Parameters
    ----------
    columns : dict, optional
        Overrides what `fit` would infer, by column name or position. A value is a kind
        ("number", "two_level", "ordered", "unordered", "category", "date", "duration", "cyclic",
        "text", "vector", "identifier", "label" or "ignore"), a list of ordered levels, or a dict
        of these settings:

        - ``kind``, ``levels``: as above.
        - ``encoding``: "one_hot", "one_over_n_hot", "zscored_one_hot", "integer",
          "equal_interval", "half" or "thirds".
        - ``scale``: a method or a divisor, for this column alone.
        - ``weight``: what its squared differences are multiplied by; 0 leaves it out.
        - ``match_case``: whether levels that differ only in letter case are different.
        - ``decimal`` ("." or ",") and ``date_order`` ("dmy" or "mdy"): how to read its text.
        - ``entity``: for an identifier, whether rows that share a value are one entity.
        - ``metric``: for a vector, "cosine" (the default) or "euclidean".
        - ``dimensions``: for text, the number of coordinates that stand for its words.
        - ``period``: for the kind "cyclic", the length of the cycle.
        - ``unit``: what a number's text is converted into, or "km" or "miles" for a place.
        - ``placeholders``: words that mean a missing value among its numbers or dates.
        - ``from``: builds a new column from others, as in
          ``{"kind": "place", "from": [latitude, longitude]}`` or
          ``{"kind": "date", "from": [year, month]}``.
    scale : str, float, dict or None, default="auto"
        "zscore", "minmax", "robust", "power_of_ten", a number to divide by, or None. "auto" is
        z-scores, or None for sparse input. The presets "mccaffrey" and "zscore_all" choose the
        encodings too. A dict may hold a ``preset``, a ``method``, an encoding for ``two_level``,
        ``ordered`` or ``unordered`` columns, and ``drop_near_zero_variance``.
    drop_near_zero_variance : bool or "levels", default=False
        Leave out columns that are nearly constant; with "levels", only categories.
    sparse_output : bool or "auto", default="auto"
        Whether `transform` returns a sparse array. "auto" does for sparse input, and where there
        are over 1,000 one-hot columns.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns in the training table.
    feature_names_in_ : ndarray of str
        Their names. Set only if they had names.
    names_ : list of str
        The columns that are in the distance.
    identifiers_ : list of str
        The columns that label rows and stay out of the distance.
    labels_ : list of str
        The columns that are only shown beside neighbours, and filtered on.
    entities_, counters_ : list of str
        The identifiers that name an entity, such as a patient, and those that count the rows.
    entity_categories_ : list of str
        The columns that name an entity but, having few values, are used as categories.
    fields_ : list of Field
        What was decided about each column, except for plain numbers.
    column_map_, expanded_map_ : ColumnMap
        Where each column lies in the results of `points` and of `transform`.
    scales_ : Scales
        How much a difference counts in each coordinate of `points`.
    schema_ : Schema
        All that was learned. The other attributes are views of it.

    See Also
    --------
    KNNRegressor, KNNClassifier : Encode their input in this way, and keep it as ``encoder_``.
    KNNImputer : Fills in missing values, and keeps the table's own form.

    Examples
    --------
    >>> homes = {"id": [7, 8, 9], "area": [50, 60, 70], "town": ["Ames", "Boone", "Ames"]}
    >>> encoder = TableEncoder().fit(homes)
    >>> encoder.summary()
    column  kind        treatment  detail
    id      identifier  left out   named like one; names an entity
    area    number      z-score
    town    two_level   one-hot    Ames, Boone
    >>> encoder.transform({"town": ["Boone"], "area": [80]})
    array([[2., 0., 1.]])
    """

    def __init__(
        self,
        columns: ColumnsArgument = None,
        *,
        scale: ScaleArgument = "auto",
        drop_near_zero_variance: bool | str = False,
        sparse_output: bool | str = "auto",
    ) -> None:
        self.columns = columns
        self.scale = scale
        self.drop_near_zero_variance = drop_near_zero_variance
        self.sparse_output = sparse_output

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def fit(self, X: TableLike, y: object = None, keys: Keys = ()) -> Self:
        """Learn each column's kind, levels and scale.

        Parameters
        ----------
        X : frame, array, sparse matrix, list of rows or dict of columns
            The training rows.
        y : None
            Ignored.
        keys : list of (column, form), optional
            What `points` is to put in ``Points.keys``, for constraints. "level" gives numbers that
            are equal for equal values, and takes the column out of the distance; "number" gives
            numbers, days or ranks; "month" gives dates in calendar months; and "place" gives the
            latitude and longitude of a place, or of a pair of column names.

        Returns
        -------
        self
        """
        table = Table.of(X)
        table_spec = self.table_spec(table.header, table.is_sparse, keys)
        return self._set_schema(fit_schema(summarise(table, table_spec), table_spec))

    def summarise(self, X: TableLike, keys: Keys = ()) -> Summary:
        """Summarise a part of the training rows, for a table that is not in one place.

        Parameters
        ----------
        X : frame, array, sparse matrix, list of rows or dict of columns
            Some of the training rows.
        keys : list of (column, form), optional
            As in `fit`.

        Returns
        -------
        Summary
            Join those of all the parts with `Summary.merge`, and pass that to `fit_summary`.
        """
        table = Table.of(X)
        return summarise(table, self.table_spec(table.header, table.is_sparse, keys))

    def fit_summary(self, summary: Summary, keys: Keys = ()) -> Self:
        """Fit as `fit` would on the rows that were summarised.

        Parameters
        ----------
        summary : Summary
            From `summarise`.
        keys : list of (column, form), optional
            As in `fit`.

        Returns
        -------
        self
        """
        return self._set_schema(
            fit_schema(summary, self.table_spec(summary.header, summary.is_sparse, keys))
        )

    def fit_points(self, X: TableLike, keys: Keys = ()) -> Points:
        """Fit, and return the training rows as `points` would.

        Parameters
        ----------
        X : frame, array, sparse matrix, list of rows or dict of columns
            The training rows.
        keys : list of (column, form), optional
            As in `fit`.

        Returns
        -------
        Points
        """
        table = Table.of(X)
        return self.fit(table, keys=keys).points(table, notify=False)

    def with_levels(self, X: TableLike) -> Self:
        """Return a copy that also knows the levels of these rows, with all else unchanged.

        Parameters
        ----------
        X : frame, array, sparse matrix, list of rows or dict of columns
            Its columns are matched to the training columns by name or, without names, by position.

        Returns
        -------
        TableEncoder
        """
        return copy(self)._set_schema(add_levels(self._schema, Table.of(X)))

    def fit_transform(self, X: TableLike, y: object = None) -> Matrix:
        """Fit, and return the training rows as `transform` would.

        Parameters
        ----------
        X : frame, array, sparse matrix, list of rows or dict of columns
            The training rows.
        y : None
            Ignored.

        Returns
        -------
        ndarray or sparse array of shape (n_rows, n_features_out)
        """
        return self._own_matrix(self.fit_points(X))

    def transform(self, X: TableLike) -> Matrix:
        """Return the rows as a matrix of floats: scaled, weighted and one-hot encoded.

        A missing value is NaN. An unseen level sets none of its column's one-hot columns, and is
        NaN where the levels are numbered.

        Parameters
        ----------
        X : frame, array, sparse matrix, list of rows or dict of columns
            Its columns are matched to the training columns by name or, without names, by position.

        Returns
        -------
        ndarray or sparse array of shape (n_rows, n_features_out)
            `get_feature_names_out` names its columns.
        """
        return self._own_matrix(self.points(X))

    def points(self, X: TableLike, notify: bool = True, owner: str = "TableEncoder") -> Points:
        """Return the rows as the search takes them: unscaled numbers, level codes and places.

        Parameters
        ----------
        X : frame, array, sparse matrix, list of rows or dict of columns
            Its columns are matched to the training columns by name or, without names, by position.
        notify : bool, default=True
            Whether to list any unseen levels in a warning.
        owner : str, default="TableEncoder"
            The estimator to name in an error.

        Returns
        -------
        Points
            They may share memory with ``X``.
        """
        schema = self._schema
        points = schema.array_points(X) if type(X) is np.ndarray else None
        return points or schema.points(Table.of(X), owner, notify)

    def read(self, X: TableLike, owner: str = "TableEncoder") -> Table:
        """Return the rows unencoded, under the fitted names and read as the fitted kinds.

        Parameters
        ----------
        X : frame, array, sparse matrix, list of rows or dict of columns
            Its columns are matched to the training columns by name or, without names, by position.
        owner : str, default="TableEncoder"
            The estimator to name in an error.

        Returns
        -------
        Table
            Without ignored or extra columns.
        """
        return self._schema.read(Table.of(X), owner)

    def expand(self, points: Points) -> Matrix:
        """Turn points into the matrix that `transform` gives.

        Parameters
        ----------
        points : Points
            From `points`.

        Returns
        -------
        ndarray or sparse array
            Not a copy, if the points need no scaling or one-hot encoding.
        """
        return expanding.expand(self._schema, points, self.sparse_output)

    def notes(self, points: Points) -> tuple[Mask, Mask]:
        """Flag the cells that are missing, and those that hold an unseen level.

        Parameters
        ----------
        points : Points
            From `points`.

        Returns
        -------
        missing, unseen : ndarray of bool, of shape (n_rows, len(names_))
        """
        return self._schema.notes(points)

    def summary(self) -> Description:
        """Describe what was decided about each column.

        Returns
        -------
        Description
            It prints as a table, with a hint for each column that may be of another kind.
        """
        return describe(self._schema)

    def field(self, name: object) -> Field:
        """Return what was decided about one column.

        Parameters
        ----------
        name : str or int
            The column's name, or its position in the training table.

        Returns
        -------
        Field
        """
        schema = self._schema
        built = (field for field in schema.fields.values() if field.sources and field.name == name)
        return next(built, None) or schema.field(schema.header.position(name))

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> NDArray[Any]:
        """Return the name of each column that `transform` gives.

        Parameters
        ----------
        input_features : list of str, optional
            Names for the training columns. If they had names, these must be the same.

        Returns
        -------
        ndarray of str
        """
        schema = self._schema
        header, renamed = schema.header, {}
        if input_features is not None:
            given = tuple(input_features)
            if header.given and given != header.given:
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(given) != header.width:
                raise ValueError(
                    "input_features should have length equal to number of features "
                    f"({header.width}), got {len(given)}."
                )
            renamed = dict(zip(header.names, given, strict=True))
        return np.array(expanding.feature_names(schema, renamed), object)

    @property
    def scales_(self) -> Scales:
        """How much a difference counts in each coordinate of the `points`."""
        return self._schema.scales

    @property
    def column_map_(self) -> ColumnMap:
        """Which coordinates of the `points` belong to which column."""
        return self._schema.column_map

    @cached_property
    def expanded_map_(self) -> ColumnMap:
        """Which columns of the matrix from `transform` or `expand` belong to which column."""
        return expanding.expanded_map(self._schema)

    @property
    def names_(self) -> list[str]:
        """The columns in the distance, in the order of `column_map_`."""
        return self._schema.column_map.names

    @property
    def fields_(self) -> list[Field]:
        """What was decided about each column, except for plain numbers."""
        return list(self._schema.fields.values())

    @property
    def identifiers_(self) -> list[str]:
        """The columns that label rows and stay out of the distance."""
        return [field.name for field in self.fields_ if field.kind == "identifier"]

    @property
    def labels_(self) -> list[str]:
        """The columns that are shown beside neighbours and can be filtered on, but play no part."""
        return [field.name for field in self.fields_ if field.kind == "label"]

    @property
    def entities_(self) -> list[str]:
        """The identifiers that name an entity, such as a patient, rather than count the rows."""
        return [field.name for field in self.fields_ if field.entity and field.kind == "identifier"]

    @property
    def entity_categories_(self) -> list[str]:
        """The columns, such as ``store_id``, that are categories only as they have few values."""
        return [field.name for field in self.fields_ if field.entity and field.used]

    @property
    def counters_(self) -> list[str]:
        """The identifiers, such as ``Review #``, whose values count the training rows."""
        return [field.name for field in self.fields_ if field.counter]

    def entity_keys(self, table: Table, owner: str = "TableEncoder") -> Floats:
        """Return (rows, `entities_`) numbers that are equal for one entity; NaN where unknown."""
        schema, names = self._schema, self.entities_
        where, keys = schema.locate(table, owner), np.full((len(table), len(names)), np.nan)
        for index, name in enumerate(names):
            if (at := where[schema.header.exact[name]]) >= 0:
                keys[:, index] = entity_keys(table.column(at))
        return keys

    def entity_groups(self, table: Table) -> EntityGroups | None:
        """Group the rows of a table, as `read` gives it, by `entities_`; None if none repeats."""
        return entity_groups(table, self.entities_)

    def state(self) -> dict[str, Any]:
        """Return the fitted encoder as nested dicts of JSON values and arrays."""
        pairs = self.columns and list(self.columns.items())  # JSON's keys cannot be positions
        parameters = _plain(self.get_params() | {"columns": pairs})
        return {"parameters": parameters, "layout": self._schema.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild what `state` described."""
        encoder = cls(**state["parameters"])
        encoder.columns = encoder.columns and dict(encoder.columns)
        return encoder._set_schema(Schema.from_state(state["layout"]))

    @property
    def _schema(self) -> Schema:
        try:
            return self.schema_
        except AttributeError:
            raise NotFittedError("This TableEncoder is not fitted yet. Call fit first.") from None

    def table_spec(self, header: Header, is_sparse: bool, keys: Keys) -> TableSpec:
        """Check the encoder's arguments against a table's header, and return what they ask."""
        if self.sparse_output not in (True, False, "auto"):
            raise ValueError(
                f"sparse_output must be True, False or 'auto', not {self.sparse_output!r}."
            )
        scale = unscaled(self.scale) if is_sparse else self.scale
        return read_spec(header, self.columns, scale, self.drop_near_zero_variance, keys)

    def _set_schema(self, schema: Schema) -> Self:
        """Set the fitted attributes."""
        self.schema_ = schema
        self.n_features_in_ = schema.header.width
        for outdated in ("feature_names_in_", "expanded_map_"):
            self.__dict__.pop(outdated, None)
        if schema.header.given:
            self.feature_names_in_ = np.array(schema.header.given, object)
        return self

    def _own_matrix(self, points: Points) -> Matrix:
        """Return the expanded points as floats that share no memory with the user's table."""
        matrix = self.expand(points)
        if matrix is points.numbers or sparse.issparse(matrix):
            return matrix.astype(np.float32 if matrix.dtype == np.float32 else np.float64)
        return matrix


def _plain(value: Any) -> Any:
    """Return an argument as JSON values."""
    if isinstance(value, Mapping):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return [_plain(inner) for inner in value] if hasattr(value, "__iter__") else str(value)
