"""What a caller asks of a table, and what it knows of that table already."""

from dataclasses import dataclass
from functools import cached_property

from oocmkl.data.cells import loosely
from oocmkl.data.datafile import DataFile
from oocmkl.data.schema import InputColumns
from oocmkl.migrations.reading import ReadingRules


@dataclass(frozen=True)
class ReadRequest:
    """A table to read, with its options and its purpose."""

    file: DataFile
    labelled: bool
    expected: InputColumns | None = None  # from training, when the table is for prediction
    text_labels: bool = False  # whether the labels of training were text
    owner: str = "the model"  # what messages call the model
    is_view: bool = False  # a view has labels only if their column is named
    is_later_part: bool = False  # of a table in several files; `expected` is then the first part
    earlier: ReadingRules | None = None  # of the job or the conversion that is being resumed

    @cached_property
    def rules(self) -> ReadingRules:
        """The rules to read by: the model's for prediction, or else those of the resumed work."""
        if self.expected is None or self.is_later_part:
            return self.earlier or ReadingRules()
        return ReadingRules.of_model(self.expected.to_json())

    @cached_property
    def known_names(self) -> set[str]:
        """The names, loosely spelled, that the options and the model give to columns."""
        file = self.file
        named = [file.label, file.weight, file.id, *file.ignore, *file.categorical]
        known = {n for n in named if isinstance(n, str) and not n.lstrip("-").isdigit()}
        if self.expected is not None:
            known.update(self.expected.names or ())
        return set(map(loosely, known))
