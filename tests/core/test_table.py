import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fdfi.core.table import find_columns, read_table


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "float": [1.5, np.nan, 3],
            "single": np.float32([0.1, 2, 3]),
            "int": [1, 2, 3],
            "nullable": pd.array([1, None, 3], dtype="Int64"),
            "text": ["x", None, "b"],
            "grade": pd.Categorical(["z", "a", "z"], ["z", "q", "a"], ordered=True),
            "flag": [True, False, True],
            "maybe": pd.array([True, None, False], dtype="boolean"),
            "day": pd.to_datetime(["2020-01-01", None, "2021-02-03"]),
            "local": pd.to_datetime(["2020-01-01", None, "2021-07-03"]).tz_localize("Europe/Paris"),
            "date": [datetime.date(2020, 1, 1), None, datetime.date(2021, 1, 1)],
            "wait": pd.to_timedelta([1, 2, None], unit="s"),
        }
    )


def test_pandas_round_trip(frame):
    schema, codes = read_table(frame)
    pd.testing.assert_frame_equal(schema.decode(codes), frame)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_arrow_round_trip(frame, convert):
    table = convert(frame)
    schema, codes = read_table(table)
    decoded = schema.decode(codes)
    assert decoded.schema == table.schema
    assert pl.DataFrame(decoded).equals(pl.DataFrame(table))


def test_columns_are_matched_by_name_in_any_container(frame):
    schema, codes = read_table(frame)
    shuffled = frame[frame.columns[::-1]]
    for table in (shuffled, pl.from_pandas(shuffled)):
        same, recoded = schema.read(table)
        assert same is schema
        np.testing.assert_array_equal(recoded, codes)


def test_new_values_widen_the_schema_and_keep_old_codes():
    schema, codes = read_table(pd.DataFrame({"town": ["b", "c"], "rooms": np.int8([1, 2])}))
    later = pd.DataFrame({"town": ["a", "c"], "rooms": [2.5, np.nan]})
    wider, new_codes = schema.read(later)
    pd.testing.assert_frame_equal(wider.decode(new_codes), later)
    assert wider.decode(codes)["town"].tolist() == ["b", "c"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(columns="int"), "lacks the column 'int'"),
        (lambda t: t.assign(more=1), "unexpected column 'more'"),
        (lambda t: t.assign(float=[1, np.inf, 2]), "infinity in column 'float', row 1"),
        (lambda t: t.assign(int=["a", "b", "c"]), "'int' of X should hold numbers"),
        (lambda t: t.assign(grade=["z", "a", "new"]), "'grade' of X has the level 'new'"),
        (lambda t: t.assign(int=[1, 2, 2**60]), "'int' holds integers beyond"),
        (lambda t: t.iloc[:0], "empty"),
    ],
)
def test_errors_name_the_column(frame, change, message):
    with pytest.raises(ValueError, match=message):
        read_table(frame)[0].read(change(frame))


def test_features_are_found_by_name_position_or_mask():
    names = ["age", "income", "town"]
    assert find_columns(names, ["town", 0], "groups") == [2, 0]
    assert find_columns(names, [True, False, True], "groups") == [0, 2]
    with pytest.raises(ValueError, match="Did you mean 'income'"):
        find_columns(names, "incme", "groups")


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"text": pd.Series(["x", None], dtype=pd.ArrowDtype(pa.string()))}),
        pd.DataFrame(np.eye(2), columns=pd.MultiIndex.from_tuples([("a", "u"), ("a", "v")])),
        pd.DataFrame({"wait": [datetime.timedelta(1), None], "count": [3, None]}, dtype=object),
        pd.DataFrame({"midnight": [datetime.datetime(2020, 1, 1)] * 2}, dtype=object),
    ],
)
def test_less_common_frames_round_trip(table):
    schema, codes = read_table(table)
    pd.testing.assert_frame_equal(schema.decode(codes), table)


def test_an_arrow_dictionary_of_integers_holds_levels():
    table = pa.table({"code": pa.array([7, 3, 7]).dictionary_encode()})
    schema, codes = read_table(table)
    assert schema.columns[0].levels == (3, 7)
    assert schema.decode(codes).to_pydict() == table.to_pydict()
