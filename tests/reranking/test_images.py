import numpy as np
import pytest
from reranking import naive_reranking as naive
from scipy import ndimage, sparse
from sklearn.datasets import load_digits

from nearkin import KNNClassifier, NearestNeighbors

both = pytest.mark.parametrize("metric", ["tangent", "distortion"])
OWN = {"tangent": {"stiffness": 0.02}, "distortion": {"warp": 2}}


def search(metric, k=3, **params):
    return NearestNeighbors(k, metric=metric, metric_params=params)


def all_distances(model, queries):
    return model.kneighbors_graph(queries, model.n_samples_fit_, "distance").toarray()


@both
@pytest.mark.parametrize(
    ("shape", "blur", "step", "dtype"),
    [
        ((9, 9), 0.9, 1, np.uint8),
        ((5, 12), 0, 1, float),
        ((13, 7), 1.4, 3, float),
        ((6, 5, 3), 0.7, 2, float),
        ((1, 17), 1.0, 1, float),
        ((11, 1), 0.6, 2, np.uint8),
        ((2, 2), 2.0, 1, float),
    ],
)
def test_distances_equal_the_naive_ones(metric, shape, blur, step, dtype):
    random = np.random.default_rng(0)
    images = (random.random((13, np.prod(shape))) * 255).astype(dtype)
    images[4], images[5, 3:] = 0, 0
    params = {"shape": shape, "blur": blur, "step": step, **OWN[metric]}
    found = all_distances(search(metric, straighten=False, **params).fit(images[2:]), images[:5])
    measure = getattr(naive, metric)
    wanted = [[measure(query, image, **params) for image in images[2:]] for query in images[:5]]
    np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("shape", [(9, 9), (5, 12, 3), (1, 7), (7, 1)])
def test_straightening_equals_the_naive_one(shape):
    images = np.random.default_rng(0).random((6, np.prod(shape))) ** 9 + 1
    images[0] = 3
    found = search("tangent", shape=shape).fit(images).training_set_.points.numbers
    np.testing.assert_allclose(found, [naive.straightened(image, shape) for image in images], 1e-6)


@both
def test_only_the_euclidean_shortlist_is_reranked(metric):
    images = load_digits().data[:300]
    queries, images = images[:20], images[20:]
    model = search(metric, 6, shape=(8, 8), shortlist=6).fit(images)
    measure = model.training_set_.measure
    asked, held = (
        measure.shortlist_features(measure.prepare(rows, 1), 1) for rows in (queries, images)
    )
    apart = asked[:, None].astype(float) - held
    listed = np.argsort((apart**2).sum(2))[:, :6]
    full = all_distances(search(metric, shape=(8, 8), shortlist=10**30).fit(images), queries)
    wanted = np.take_along_axis(listed, np.take_along_axis(full, listed, 1).argsort(), 1)
    assert np.array_equal(model.kneighbors(queries, return_distance=False), wanted)
    assert not np.array_equal(wanted, full.argsort()[:, :6])


@both
@pytest.mark.parametrize("shape", [(20, 28), (60, 90)])
def test_a_moved_shape_is_nearer_than_another_shape_in_place(metric, shape):
    y, x = np.indices(shape) - np.reshape(shape, (2, 1, 1)) / 2
    radius = np.hypot(y, x) / shape[0]
    ring = np.exp(-(((radius - 0.3) / 0.05) ** 2))
    moved = ndimage.shift(ring, (0, shape[0] / 20))
    images, query = np.reshape([ring * (x > -shape[0] / 4), moved], (2, -1)), ring.reshape(1, -1)
    assert NearestNeighbors(1).fit(images).kneighbors(query)[1] == 0
    assert search(metric, 1, shape=shape).fit(images).kneighbors(query)[1] == 1


@both
def test_small_digits_are_read_better_than_by_euclidean_distance(metric):
    X, y = load_digits(return_X_y=True)

    def errors(**options):
        return (KNNClassifier(3, **options).fit(X[:900], y[:900]).predict(X[900:]) != y[900:]).sum()

    assert errors(metric=metric, metric_params={"shape": (8, 8)}) < 0.85 * errors(scale=None)


@pytest.mark.parametrize(("metric", "most"), [("tangent", 0.02), ("distortion", 0.012)])
def test_mnist_training_images_held_out(shared, metric, most):
    with np.load(shared / "data" / "mnist.npz") as data:
        X, y = data["x_train"].reshape(-1, 784), data["y_train"]
    model = KNNClassifier(3, metric=metric, metric_params={"shape": (28, 28)})
    assert 1 - model.fit(X[:30_000], y[:30_000]).score(X[-1000:], y[-1000:]) <= most


@both
def test_storage_and_units_do_not_change_the_neighbours(metric, frame):
    images = load_digits().data[:60]
    distances, rows = search(metric, shape=(8, 8)).fit(images[10:]).kneighbors(images[:10])

    def table(pixels):
        return frame({f"pixel{at}": column for at, column in enumerate(pixels.T)})

    for form in table, np.uint8, np.float32:
        found = search(metric, shape=(8, 8)).fit(form(images[10:])).kneighbors(form(images[:10]))
        np.testing.assert_array_equal(found, (distances, rows))
    model = search(metric, shape=[8, 8]).fit(images[10:] / 255)
    assert np.array_equal(model.kneighbors(sparse.csr_array(images[:10] / 255))[1], rows)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (None, r"needs the images' shape, as in metric_params=\{'shape': \(4, 4\)\}"),
        ({"shape": 16}, "needs the images' shape.*got 16"),
        ({"shape": "4x4"}, "needs the images' shape"),
        ({"shape": (16,)}, "needs the images' shape"),
        ({"shape": (-4, -4)}, "needs the images' shape"),
        ({"shape": (4.5, 4)}, "needs the images' shape"),
        ({"shape": ((4, 4), 1)}, "needs the images' shape"),
        ({"shape": (5, 3)}, r"shape \(5, 3\) has 15 values, but X has 16 columns"),
        ({"shap": (4, 4)}, "Did you mean 'shape'"),
        ({"shape": (4, 4), "step": 0}, r"\['step'\] must be a whole number, from 1 to 4; got 0"),
        ({"shape": (4, 4), "blur": np.nan}, r"\['blur'\] must be a number"),
        ({"shape": (4, 4), "shortlist": 2}, "n_neighbors=3 is more than the 2 rows"),
    ],
)
@both
def test_bad_settings_are_refused(metric, params, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(3, metric=metric, metric_params=params).fit(np.eye(16))


def test_huge_images_are_refused():
    from nearkin.distances.images.distances import ImageDistance

    with pytest.raises(ValueError, match="Scale them down"):
        ImageDistance.of("tangent", {"shape": (2000, 2000)}, 2000**2)
