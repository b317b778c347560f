"""The settings that the training loop reads. They are apart from `trainable.py` so that they need no torch."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from recray.base.settings import Settings

# A model that changes a default repeats the field's type, so the bounds have names.
Width = Annotated[int, Field(ge=1, le=4096)]
Layers = Annotated[int, Field(ge=0, le=16)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


class TrainableSettings(Settings):
    """The base of each trained model's settings. A model's subclass adds its own keys, and changes defaults.

    Attributes:
        dim: The width of the vectors.
        epochs: The most epochs to train.
        batch_size: Examples in a step. None lets the model choose by the size of the log.
        learning_rate: Adam's.
        patience: Epochs without a better validation score before training stops. None trains every epoch.
        eval_every: Epochs between validations and checkpoints.
        choose_at: The depth of the validation NDCG that chooses the epoch. None chooses by the number of users.
    """

    dim: Width = 256
    epochs: PositiveInt = 40
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat = 0.01
    patience: PositiveInt | None = 8
    eval_every: PositiveInt = 4
    choose_at: int | None = Field(None, ge=1, le=1000)
