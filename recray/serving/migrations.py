"""Opens the models that earlier releases saved."""

from recray.base.codec import register_upgrade
from recray.data.interactions import Interactions

register_upgrade(1, "Events", Interactions)
