"""Stored data says by which rules its table was read."""

import json

import pytest

from oocmkl.data import DataFile, Schema, open_prediction, open_training
from oocmkl.data.read_context import ReadContext
from oocmkl.migrations.reading import READING, ReadingRules

CONTEXT = ReadContext(2**26, 1, None, lambda: None, lambda remark: None)


def first_release_layout(names, categories=(), set_aside_names=()):
    """With only the keys that 0.1 wrote."""
    origin = dict.fromkeys(["label", "label_name", "weight", "decimal", "first_index"])
    set_aside = list(range(len(names), len(names) + len(set_aside_names)))
    return {
        "count": len(names),
        "names": names,
        "categories": list(categories),
        "dates": [],
        "fills": [0.0] * len(names),
        "origin": origin | {"set_aside": set_aside, "set_aside_names": list(set_aside_names)},
    }


def schema_of(layout):
    return {"layouts": [layout], "view_names": None, "text_labels": None}


class StoppedJob:
    """Stands for a workdir, and for the checkpoint in it."""

    def __init__(self, schema):
        self.header = {"schema": json.loads(json.dumps(schema))}

    def load(self):
        return self


def rows(data):
    return data.source.read(0, data.source.shape[0]).tolist()


def test_a_first_release_job_keeps_its_text_columns_and_fills_them(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n1,7\n2,7\n3,\n4,9\n")
    layout = first_release_layout(["a", "b"], [[1, ["7", "9"]]])
    resumed = open_training(
        path, labelled=False, context=CONTEXT, workdir=StoppedJob(schema_of(layout))
    )
    assert rows(resumed) == [[1, 1, 0], [2, 1, 0], [3, 1, 0], [4, 0, 1]]
    assert resumed.schema.layouts[0].reading == 1
    new = open_training(path, labelled=False, context=CONTEXT)
    assert new.source.shape == (4, 2)
    assert new.schema.layouts[0].reading == READING


def test_a_model_that_took_the_comment_mark_for_a_name_reads_the_same_columns(tmp_path):
    (path := tmp_path / "a.txt").write_text("# a b y\n1 2 3\n4 5 6\n7 8 9\n")
    schema = Schema.from_json(schema_of(first_release_layout(["#", "a"], set_aside_names=["b"])))
    data = open_prediction(DataFile(path), schema, labelled=False, context=CONTEXT)
    assert rows(data) == [[1, 2], [4, 5], [7, 8]]


@pytest.mark.parametrize(
    ("added", "first_text_rules"),
    [({}, [True, False]), ({"day_first": True}, [False])],
)
def test_the_rules_that_may_have_begun_a_store(added, first_text_rules):
    table = first_release_layout(["a", "b"]) | {"vocabularies": [[1, [], 0], [-1, [], 0]]}
    candidates = ReadingRules.of_store({"table": table, **added})
    assert [rules.has_first_text_rules for rules in candidates] == first_text_rules
    assert all(rules.text_places == [1] and rules.text_labels for rules in candidates)


def test_a_store_with_todays_rules_keeps_only_its_text_columns():
    table = first_release_layout(["a", "b"]) | {"vocabularies": [[1, [], 0]]}
    assert ReadingRules.of_store({"table": table, "reading": READING}) == [
        ReadingRules(text_places=[1])
    ]
