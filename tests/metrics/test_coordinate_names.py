import pytest

from incluster.errors import InputError
from incluster.metrics.coordinate_names import find_latitude_longitude, order_latitude_longitude


@pytest.mark.parametrize(
    ("latitude", "longitude"),
    [
        ("latitude", "longitude"),
        ("LAT", "Lng"),
        ("decimalLatitude", "decimalLongitude"),
        ("Lat (°)", "lon_deg"),
        ("y", "x"),
        ("lat_x", "lon_x"),
        ("lat", "laenge"),
        (None, "lon"),
    ],
)
def test_names_determine_the_order(latitude, longitude):
    assert order_latitude_longitude([latitude, longitude]) == [0, 1]
    assert order_latitude_longitude([longitude, latitude]) == [1, 0]


def test_unnamed_columns_keep_their_order():
    assert order_latitude_longitude([None, ""]) == [0, 1]


@pytest.mark.parametrize("names", [("a", "b"), ("lat1", "lat2"), ("lon", "x"), ("lat_lon", "lon"), ("a", None)])
def test_ambiguous_names_are_rejected(names):
    with pytest.raises(InputError, match="rename the columns"):
        order_latitude_longitude(names)


def test_detection_requires_one_column_per_axis():
    assert find_latitude_longitude(["depth", "lon", None, "lat"]) == [3, 1]
    assert find_latitude_longitude(["lat", "lon", "start_lat"]) == []
    assert find_latitude_longitude(["lat_lon", "depth"]) == []
