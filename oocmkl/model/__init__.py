"""Trained models: their kinds, their file and their predictions."""

from typing import TYPE_CHECKING, Any

from oocmkl.migrations.pickles import answer_to_old_names

if TYPE_CHECKING:
    from oocmkl.model.base import Model
    from oocmkl.model.contents import Arrays, Header


def restore_model(version: int, header: "Header", arrays: "Arrays", specs: list[Any]) -> "Model":
    """Unpickle a model. Pickles name this function, so its name and arguments are a format."""
    from oocmkl.model.file import model_in

    return model_in(version, header, arrays, specs)


# An estimator's pickle names the estimator's class first, whose module imports this package.
answer_to_old_names(restore_model)
