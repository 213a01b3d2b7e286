"""Resolves the MODEL argument of the commands that also accept `delivery`."""

from typing import override

from broadsheet.ads.delivery_labels import DeliveryLabelStore, is_delivery_name
from broadsheet.ads.split import TrainingPageIndex
from broadsheet.tasks import ADS
from broadsheet.workspace.workspace import Workspace
from models.artifacts.predictions import ModelPredictions, open_predictions


class _DeliveryLabels(ModelPredictions):
    @override
    def read_training_set(self) -> TrainingPageIndex:
        """Return an empty index, so that every audit page measures the delivery's labels."""
        return TrainingPageIndex()


def open_label_source(workspace: Workspace, name_or_location: str) -> ModelPredictions:
    """Return the result of `open_predictions`, or the deliveries' own labels for the name `delivery`."""
    if is_delivery_name(workspace, name_or_location):
        return _DeliveryLabels(ADS.name, DeliveryLabelStore.open(workspace))
    return open_predictions(workspace, name_or_location)
