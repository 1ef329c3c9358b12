"""A data set as JSON. Its tables stay as they are, for a file to hold as datasets."""

from flowlab.models.data.samples import Data
from flowlab.numbers.json_values import Json, typed
from flowlab.numbers.table import Table


def describe_data(data: Data) -> Json:
    return {"data": [*data.tables], "targets": len(data.targets), "classes": data.classes and [*data.classes]}


def restore_data(described: Json) -> Data:
    """The inverse of `describe_data`. A perceptron's description omits "targets", which is then 1."""
    tables, classes = [typed(table, Table) for table in described["data"]], described.get("classes")
    inputs = len(tables) - typed(described.get("targets", 1), int)
    if not 0 < inputs <= len(tables) or {*map(len, tables)} != {len(tables[0])} or not len(tables[0]):
        raise ValueError("the columns of the data differ in length, or have no input")
    if classes is not None:
        (labels,), classes = tables[inputs:], tuple(typed(classes, list))
        if len(classes) < 2 or not {*labels.floats.tolist()} <= {*range(len(classes))}:
            raise ValueError("a label of the data is no class's number")
    return Data(tuple(tables[:inputs]), tuple(tables[inputs:]), classes)
