"""Tables go into `batch` as they come, and results come out as frames."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import jaxbayes as jb

COLUMNS = {"name": ["a", "b", "c"], "on": [3, 0, 7], "alpha": [0.5, 0.25, 1.0]}


def astropy_table():
    return pytest.importorskip("astropy.table")


def with_a_unit(kind, name, unit):
    return getattr(astropy_table(), kind)({**COLUMNS, name: [1, 2, 3]}, units={name: unit})


def with_coordinates_and_times():
    from astropy.coordinates import SkyCoord
    from astropy.time import Time

    at, t = SkyCoord([1, 2, 3], 0, unit="deg"), Time([1, 2, 3], format="mjd")
    return astropy_table().Table({**COLUMNS, "at": at, "t": t})


def from_fits():
    from astropy.io import fits

    return fits.table_to_hdu(astropy_table().Table(COLUMNS)).data


def excess(row):
    return row["on"] - 4 * row["alpha"]


TABLES = {
    "lists": lambda: COLUMNS,
    "frame": lambda: pd.DataFrame(COLUMNS, index=[9, 4, 2]),
    "nullable frame": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "frame of objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "dates and categories": lambda: pd.DataFrame(COLUMNS).assign(
        when=pd.date_range("2020", periods=3, tz="UTC"), kind=pd.Categorical(["x", "y", "x"])
    ),
    "astropy": lambda: astropy_table().Table(COLUMNS),
    "masked astropy": lambda: astropy_table().Table(COLUMNS, masked=True),
    "unread unit": lambda: with_a_unit("QTable", "ra", "deg"),
    "coordinates and times": with_coordinates_and_times,
    "structured": lambda: pd.DataFrame(COLUMNS).to_records(index=False),
    "big-endian": lambda: np.array(
        list(zip(*COLUMNS.values(), strict=True)), [("name", "S1"), ("on", ">i2"), ("alpha", ">f8")]
    ),
    "FITS": from_fits,
    "JAX": lambda: {"on": jnp.array(COLUMNS["on"]), "alpha": jnp.array(COLUMNS["alpha"])},
    "ragged": lambda: {**COLUMNS, "events": [[1.0], [], [2.0, 3.0]]},
}


@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table_gives_the_same_rows(kind):
    np.testing.assert_array_equal(jb.batch(excess, TABLES[kind]()), [1, -1, 3])


@pytest.mark.parametrize(
    "on",
    [
        pd.array([3, None, 7], "Int64"),
        pd.Series([3, None, 7], dtype="Float64"),
        [3, None, 7],
    ],
)
def test_a_missing_cell_is_nan(on):
    np.testing.assert_array_equal(jb.batch(excess, {**COLUMNS, "on": on}), [1, np.nan, 3])


@pytest.mark.parametrize("kind", ["numpy", "astropy"])
def test_a_masked_cell_that_spoils_its_row_is_named(kind):
    masked = np.ma.array if kind == "numpy" else astropy_table().MaskedColumn
    on = masked([3, 99, 7], mask=[0, 1, 0])
    with pytest.warns(jb.InferenceWarning, match=r"rows\['on'\] has masked cells.* in row 1\."):
        np.testing.assert_array_equal(jb.batch(excess, {**COLUMNS, "on": on}), [1, np.nan, 3])


def test_masked_cells_that_fn_leaves_out_give_the_clean_result_in_silence():
    curves = np.ma.array([[1.0, 9.0, 3.0], [2.0, 4.0, 9.0]], mask=[[0, 1, 0], [0, 0, 0]])
    medians = jb.batch(lambda y: jb.quantile(y, 0.5, nan_policy="omit"), curves)
    np.testing.assert_array_equal(medians, [2, 4])


def test_cells_may_hold_arrays():
    frame = pd.DataFrame({"counts": [np.array([1, 2]), np.array([3, 4])]})
    np.testing.assert_array_equal(jb.batch(lambda row: row["counts"].sum(), frame), [3, 7])


def test_narrow_integers_neither_wrap_round_nor_lose_precision():
    rows = np.uint8([1, 200]), np.uint8([3, 100])
    difference, roots = jb.batch(lambda row: (row[0] - row[1], jnp.sqrt(row[0])), rows)
    np.testing.assert_array_equal(difference, [-2, 100])
    np.testing.assert_allclose(roots, np.sqrt([1, 200]), rtol=1e-15)


def test_integers_that_float32_work_would_truncate_are_refused():
    with pytest.raises(ValueError, match=r"rows\['id'\] holds integers too large"):
        jb.batch(lambda row: row["id"], {"id": [2**40]}, dtype=jnp.float32)


def test_text_passes_through_jit_and_may_be_returned():
    analyse = jax.jit(lambda row: {"name": row["name"], "excess": excess(row)})
    frame = jb.to_frame(jb.batch(analyse, pd.DataFrame(COLUMNS)))
    assert frame.to_dict("list") == {"excess": [1, -1, 3], "name": ["a", "b", "c"]}


@pytest.mark.parametrize(
    "use", [lambda x: 2 * x, lambda x: x == "a", jnp.sqrt, jnp.asarray, lambda x: jnp.ones(2) * x]
)
@pytest.mark.parametrize(("column", "cause"), [("name", "real numbers"), ("flux", "the unit mJy")])
def test_computing_with_text_or_a_unit_names_the_column(use, column, cause):
    rows = with_a_unit("Table", "flux", "mJy")
    with pytest.raises(TypeError, match=rf"rows\['{column}'\].*{cause}"):
        jb.batch(lambda row: use(row[column]), rows)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"on": [1, 2], "off": [1, 2, 3]}, r"3 in rows\['off'\]; 2 in rows\['on'\]"),
        ({"on": [1, 2], "alpha": 0.5}, r"rows\['alpha'\] has no leading axis"),
        ({}, "no columns"),
    ],
)
def test_a_malformed_table_is_refused_by_name(rows, message):
    with pytest.raises(ValueError, match=message):
        jb.batch(excess, rows)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Estimate:
    params: dict
    status: int
    names: tuple = dataclasses.field(default=("beta",), metadata={"static": True})


def test_a_frame_names_its_columns_and_statuses():
    def analyse(x):
        return Estimate({"beta": x * jnp.arange(2)}, 34 * (x > 1)), {"rate": dist.Gamma(x, 2.0)}

    frame = jb.to_frame(jb.batch(analyse, [1.0, 2.0]), index=["p", "q"])
    assert frame.loc["q"].to_dict() == {
        "params_beta[0]": 0,
        "params_beta[1]": 2,
        "status": "SINGULAR|INACCURATE",
        "rate_concentration": 2,
        "rate_rate": 2,
    }
    assert frame.status["p"] == "OK"


def test_places_in_a_tuple_are_named_where_names_would_clash():
    x = np.zeros(2)
    assert list(jb.to_frame(({"a": x}, {"a": x, "b": x}, x, x))) == [
        *("0_a", "1_a", "b", "value_2", "value_3")
    ]


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ({"a": np.zeros(2), "b": np.zeros(3)}, "2 in a, 3 in b"),
        ({"a": 1.0}, "a has no axis of rows"),
        (np.zeros((1, 4, 4000)), "16000 columns"),
    ],
)
def test_what_no_frame_can_hold_is_refused(results, message):
    with pytest.raises(ValueError, match=message):
        jb.to_frame(results)
