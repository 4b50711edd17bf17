"""Which files a folder, a pattern or a list stands for."""

import gzip
import os

import pytest


def write(path, *values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("x,y\n" + "".join(f"{value},{value % 2}\n" for value in values))
    return path


def first_column(desk, data):
    return desk.train(data).X[:, 0].tolist()


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
@pytest.mark.parametrize("pattern", ["", "**", "**/*.csv", "*", "*/*.csv", "**/**/*.csv"])
def test_links_add_no_row_twice(desk, pattern):
    root = desk.folder / "t"
    one, two = write(root / "year=1/a.csv", 1, 2), write(root / "year=2/a.csv", 3)
    write(desk.folder / "elsewhere/a.csv", 4)
    write(desk.folder / "beside.csv", 99)
    (root / "latest").symlink_to("year=2")
    (root / "year=3").symlink_to(desk.folder / "elsewhere")
    (root / "year=1/0.csv").symlink_to(two)
    (root / "year=1/b.csv").hardlink_to(one)
    for name in ("cycle", "another"):
        (root / "year=1" / name).symlink_to(root)
    if pattern != "*":
        (root / "year=2/up").symlink_to(desk.folder)
    opened = desk.train(root / pattern)
    assert opened.X.tolist() == [[1, 1], [2, 1], [3, 2], [4, 3]]
    assert any("read once" in note for note in opened.notes)


def test_a_file_that_is_listed_twice_is_read_once(desk):
    one, two = write(desk.folder / "t/a.csv", 1), write(desk.folder / "t/b.csv", 2)
    assert first_column(desk, [two, one, two, one.parent, f"{one.parent}/../t/*"]) == [2, 1]


def test_a_pattern_enters_hidden_folders_only_by_name(desk):
    root = desk.folder / "_out"
    write(root / "a/part-0.csv", 1, 2)
    for value, name in enumerate(("_temporary/0", "_old", ".staging", ".hive-staging_k=1"), 3):
        write(root / name / "part-0.csv", value)
    for pattern in ("", "**/*.csv", "*/*.csv", "*/**", "**"):
        assert first_column(desk, root / pattern) == [1, 2]
    assert first_column(desk, root / "_old/*.csv") == first_column(desk, root / "_o*/*") == [4]
    by_a_shell = [root / "_temporary/0/part-0.csv", root / "a/part-0.csv"]
    assert first_column(desk, by_a_shell) == [1, 2]


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("metadata/00001-9c12d441-03fe.gz.metadata.json", "Iceberg"),
    ],
)
def test_a_table_with_a_log_is_refused_from_every_side(desk, log, name):
    table = desk.folder / "lake/sales"
    files = [write(table / f"data/k=1/{value}.csv", value) for value in range(3)]
    (table / log).parent.mkdir()
    (table / log).write_text("{}")
    inside = table / "data/k=1", table / "**/*.csv", table / "data/*/0*"
    for data in (table, table.parent, table.parent / "*", *inside, files):
        with pytest.raises(ValueError, match=f"sales is a table of {name}.*Export"):
            desk.train(data)
    assert first_column(desk, files[1:]) == [1, 2]  # picked by one who has read the log


def test_a_folder_named_metadata_makes_no_iceberg_table(desk):
    write(desk.folder / "t/a.csv", 1, 2)
    (desk.folder / "t/metadata").mkdir()
    (desk.folder / "t/metadata/a.metadata.json").write_text("{}")
    assert first_column(desk, desk.folder / "t") == [1, 2]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("name", ["PAR1", "PAR10", "ARROW1", "\u2030HDF", "\u201cNUMPY"])
def test_a_column_may_be_named_as_another_format_begins(desk, name, pack):
    content = pack(f"{name},y\n1,PAR2\n2,PAR1".encode("cp1252"))
    opened = desk.train(desk.file(content, "data", encoding="cp1252"))
    assert (opened.schema.input_names, opened.X.tolist()) == ([name], [[1], [2]])
