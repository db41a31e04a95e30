"""Worlds in which things are gathered and crafted. Importing this registers each with Gymnasium."""

import gymnasium

MINEDOJO = "outrider/MineDojo-v0"

gymnasium.register("outrider/Crafter-v0", f"{__name__}.crafter.env:Crafter")
gymnasium.register("outrider/Inventory-v0", f"{__name__}.inventory:InventoryWorld")
gymnasium.register(MINEDOJO, f"{__name__}.minedojo:MineDojo")
