"""What the two Auto estimators share: fitting, assessing, explaining and saving."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
from sklearn.utils import check_random_state

from nearkin._utils.errors import check_count, notify
from nearkin._utils.parallel import count_threads, one_blas_thread
from nearkin._utils.typing import Floats, Ints
from nearkin.auto.adjustment import AnyAggregator
from nearkin.auto.calibration import check_coverage
from nearkin.auto.fit import Lesson, keep_together, learn
from nearkin.auto.head import Assessment, AutoHead, assess_batch
from nearkin.auto.study import Task
from nearkin.auto.training_set import EmbeddedTrainingSet
from nearkin.core.aggregation import VoteAggregator
from nearkin.core.conformal import COVERAGE
from nearkin.core.constraints import Constraints
from nearkin.core.default_folds import FOLDS, count_folds
from nearkin.core.splitters import is_loo, make_folds
from nearkin.core.targets import read_groups, target_names
from nearkin.core.training_set import Rows, read_rows
from nearkin.models.predictors import Predictor, check_lengths, refuse_target
from nearkin.search import Progress
from nearkin.selection.curve import Curve
from nearkin.selection.later import later_source
from nearkin.selection.leakage import find_giveaways, known_entity_notes
from nearkin.selection.predictions import Predictions
from nearkin.table import Table


class AutoPredictor(Predictor):
    """A predictor that learns its own settings."""

    training_set_: EmbeddedTrainingSet
    max_neighbors: int
    columns: Mapping[Any, Any] | None
    cv: Any
    random_state: Any
    _excludes_entities = True

    def _check(self) -> None:
        check_count("max_neighbors", self.max_neighbors)
        count_threads(self.n_jobs)

    def _fit_shards(self, X: Any, y: Any, groups: Any, client: Any) -> Self:
        from nearkin.auto.sharded import fit_auto

        fit_auto(self, X, y, groups, client)
        return self

    def _prediction_head(self) -> AutoHead:
        return self._head

    def _read(self, X: Any) -> Rows:
        self._check()
        if (table := Table.of(X)).is_sparse:
            raise TypeError(
                f"{type(self).__name__} learns a curve per column, and takes no sparse input. "
                "Pass X.toarray(), or use a plain estimator."
            )
        return read_rows(table, columns=self.columns, constraints=Constraints.of(self))

    def _learn(self, X: Any, y: Any, groups: Any, rows: Rows, aggregator: AnyAggregator) -> Self:
        targets = (
            aggregator.labels
            if isinstance(aggregator, VoteAggregator)
            else aggregator.targets[:, 0]
        )
        check_lengths(len(rows.table), len(targets))
        refuse_target(rows.encoder, rows.table, y)
        groups = None if groups is None else read_groups(groups, len(targets))
        splits, n_folds = None, count_folds(None if is_loo(self.cv) else self.cv, len(targets))
        if n_folds is None:
            splits = make_folds(self.cv, X, targets, groups, isinstance(aggregator, VoteAggregator))
        encoded = rows.points, rows.encoder.scales_, rows.rules
        dated = {one.name for one in rows.encoder.layout_.fields.values() if one.kind == "date"}
        dates = [at for at, name in enumerate(rows.encoder.names_) if name in dated]
        task = Task(
            *encoded, aggregator, int(self.max_neighbors), splits, groups, self.n_jobs, dates
        )
        seed = check_random_state(self.random_state).randint(2**31)
        task, notes = keep_together(task, rows.encoder, rows.table, targets)
        self.target_names_, names = target_names(y), rows.encoder.names_
        classes = isinstance(aggregator, VoteAggregator)
        leaks = find_giveaways(rows.encoder, rows.points, targets, classes, *self.target_names_)
        notes = (*leaks.notes, *known_entity_notes(rows.encoder, groups is not None), *notes)
        with one_blas_thread():
            lesson = learn(task, np.random.default_rng(seed), n_folds or FOLDS, notes)
        lesson = lesson._replace(giveaways=np.array([*map(names.index, leaks.alone)], np.int64))
        self._adopt(EmbeddedTrainingSet(rows, lesson), aggregator)
        for note in leaks.notes:
            notify(note)
        return self

    def _adopt(self, base: EmbeddedTrainingSet, aggregator: AnyAggregator) -> None:
        recipe, self.training_set_ = base.lesson.recipe, base
        self.aggregator_ = aggregator = aggregator.using(weights=recipe.settings.kernel)
        self._head, self._learned = AutoHead(base, aggregator), base.lesson
        self._homes = base.homes

    @property
    def _k(self) -> int:
        return self.n_neighbors_

    @property
    def n_neighbors_(self) -> int:
        """The number of places in a neighbourhood."""
        return self._lesson.recipe.settings.k

    @property
    def _lesson(self) -> Lesson:
        self._base  # noqa: B018
        return self._learned

    @property
    def settings_(self) -> dict[str, Any]:
        """What was chosen: k, kernel, strength of the curves, ridge, smoothing and link."""
        recipe = self._lesson.recipe
        return {**recipe.settings._asdict(), "link": recipe.link}

    @property
    def tuning_(self) -> Curve | None:
        """The out-of-fold score for each k; None if the table could support no choice."""
        return self._lesson.tuning

    @property
    def held_out_(self) -> Predictions:
        """The training rows as predicted out of fold; pass them to `evaluate`."""
        lesson, later = self._lesson, None
        folds, groups, notes, latest = lesson.details
        if latest is not None:
            source = later_source(self.encoder_.names_[latest.date])
            later = replace(self._beside_targets(latest.rows, latest.answers), source=source)
        return replace(
            self._beside_targets(lesson.rows, lesson.answers),
            source="held-out rows",
            folds=folds,
            groups=groups,
            notes=notes,
            later=later,
        )

    def _beside_targets(self, rows: Ints, answers: Floats) -> Predictions:
        """Set the answers for some training rows beside their targets."""
        raise NotImplementedError

    @property
    def giveaways_(self) -> list[str]:
        """The columns that by themselves all but give the target away."""
        return [self.encoder_.names_[at] for at in self._lesson.giveaways]

    @property
    def column_weights_(self) -> dict[str, float]:
        """Each column's share of the squared distance between two random rows, largest first."""
        names, space = self.encoder_.names_, self._lesson.recipe.space
        weights = np.bincount(self._homes, space.weights + 1e-300, len(names))
        order = np.argsort(-weights, kind="stable")
        return {names[at]: float(weights[at] / weights.sum()) for at in order}

    @property
    def columns_(self) -> dict[str, Any]:
        """The ``columns`` argument with the learned weights in it, for a plain estimator."""
        columns: dict[str, Any] = {}
        for key, given in (self.columns or {}).items():
            if isinstance(given, list | tuple):
                given = {"kind": "ordered", "levels": given}
            name = self.encoder_.field(key).name
            columns[name] = dict(given) if isinstance(given, Mapping) else {"kind": given}
        for name, weight in self.column_weights_.items():
            if name in columns or not self.encoder_.field(name).sources:
                columns[name] = {**columns.get(name, {}), "weight": weight}
        return columns

    def assess(
        self,
        X: Any,
        coverage: float = COVERAGE,
        *,
        leave_out: Any = None,
        progress: Progress = None,
    ) -> Assessment:
        """Return predictions with their intervals or class sets, and flags, from one search.

        ``coverage`` is the share of cases in which an interval or set is to hold the truth.
        ``leave_out`` and ``progress`` are as in `answer`.
        """
        coverage = check_coverage(coverage)
        return self._ask(partial(assess_batch, coverage), X, leave_out, progress)

    def _saved_params(self) -> dict[str, Any]:
        """A splitter or a generator has done its work, and is code, which a file cannot hold."""
        params = super()._saved_params()
        return params | {
            name: None for name in ("cv", "random_state") if not isinstance(params[name], Integral)
        }

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._adopt(self.training_set_, cast(AnyAggregator, self.aggregator_))

    def _restore_training_set(self, state: dict[str, Any]) -> EmbeddedTrainingSet:
        return EmbeddedTrainingSet.from_state(state)
