"""A name that is made up for a column never takes that of another."""

from dataclasses import replace

import pandas as pd
import pytest
from numpy.testing import assert_array_equal


def test_the_index_of_a_csv_leaves_x0_to_its_column(desk):
    frame = pd.DataFrame({"x0": [5.0, 6.0], "x1": [7.0, 8.0]})
    trained = desk.train(desk.file(frame.assign(y=[0, 1]).to_csv()))
    assert trained.schema.input_names == ["x0", "x1"]
    for later in frame, desk.file(frame.to_csv()), desk.file(frame.to_csv(index=False), "b.csv"):
        assert_array_equal(desk.predict(later, trained).X, frame)


@pytest.mark.parametrize(
    ("header", "names", "former", "former_aside"),
    [
        (",x0,b", ["x0", "b"], ["x0.2", "b"], ["x0", "y"]),
        ("a,,x1", ["a", "x1_", "x1"], ["a", "x1", "x1.2"], ["y"]),
        ("a,a,a.2", ["a", "a.2_", "a.2"], ["a", "a.2", "a.2.2"], ["y"]),
    ],
)
def test_a_model_with_the_former_names_reads_the_same_columns(
    header, names, former, former_aside, desk
):
    file = desk.file(f"{header},y\n1,2,3,0\n4,5,6,1\n")
    trained = desk.train(file)
    (layout,) = trained.schema.layouts
    assert layout.names == names
    origin = replace(layout.origin, set_aside_names=former_aside)
    schema = replace(trained.schema, layouts=[replace(layout, names=former, origin=origin)])
    assert_array_equal(desk.predict(file, replace(trained, schema=schema)).X, trained.X)
