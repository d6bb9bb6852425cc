"""Describes the fitted consumer in plain words and plots, for the report."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tillwise.models.slate_policy.fitted.latent_classes import chance
from tillwise.models.slate_policy.fitted.world import FittedWorld
from tillwise.report.blocks import Block, Figure, Section
from tillwise.report.charts import bars, chart, shorten

FAVOURITE_LIFT, FAVOURITES, PRODUCTS_SHOWN = 1.25, 3, 10


def consumers(world: FittedWorld) -> Section:
    """Describe each kind of consumer, the products that appeal most, and the position bias."""
    attraction = chance(world.appeal(world.attributes, np.arange(len(world.catalog))))
    count = len(world.shares)
    found = f"{count} kinds of consumer" if count > 1 else "one kind of consumer"
    blocks: list[Block] = [
        f"The training sessions hold {found}. To ask for another number, set consumer_kinds."
    ]
    blocks += [_describe(world, kind, attraction) for kind in range(count)]
    appeal = pd.Series(world.shares @ attraction, world.catalog["product_id"]).nlargest(PRODUCTS_SHOWN)
    caption = "The chance that a new visitor clicks the product, if they look at it."
    blocks.append(bars("The most appealing products", appeal, "", caption, ".1%"))
    if len(world.examination) > 1:
        blocks.append(_position_bias(world))
    return Section("The kinds of consumer", blocks)


def _describe(world: FittedWorld, kind: int, attraction: np.ndarray) -> str:
    """Say in plain words what one kind of consumer does. `attraction` is by kind and product."""
    own = world.kinds.iloc[kind]
    clicks = max(own["clicks"], 1e-9)
    length = own["slates"] / own["visits"]
    acts = [f"open {length:.1f} products a visit"]
    if world.conventions.has_impressions:
        acts = [
            f"see {length:.1f} slates a visit",
            f"click {clicks / own['shown']:.1%} of what they are shown",
        ]
    acts.append(f"add {own['cart_adds'] / clicks:.0%} of what they open to the cart")
    text = f"Kind {kind + 1}, {world.shares[kind]:.0%} of visits. They {listed(acts)}."
    if world.has_prices:
        text += f" What they open typically costs {np.exp(own['log_prices'] / clicks):,.2f}."

    named = len(world.topics) > 1 and not world.price_bands
    by_group = pd.DataFrame(attraction.T).groupby(world.catalog["topic" if named else "product_id"]).sum()
    taste = by_group / by_group.sum()
    usual = taste @ world.shares
    liked = (taste[kind] - usual)[taste[kind] > FAVOURITE_LIFT * usual].nlargest(FAVOURITES).index
    if len(liked):
        text += f" More than others, they go for {listed([shorten(name, 60) for name in liked])}."
    return text


def _position_bias(world: FittedWorld) -> Figure:
    covariance, relative = world.position_covariance, world.examination / world.examination[0]
    spread = np.exp(1.96 * np.sqrt(np.maximum(np.diag(covariance) + covariance[0, 0] - 2 * covariance[0], 0)))
    places = np.arange(len(relative)) + 1

    def draw(axes: Axes) -> None:
        axes.fill_between(places, relative / spread, relative * spread, alpha=0.2, linewidth=0)
        axes.plot(places, relative, marker="o", markersize=3.5)
        axes.set(xlabel="position", ylim=(0, None))
        axes.locator_params("x", integer=True)
        axes.yaxis.set_major_formatter("{x:.0%}")

    return chart(
        "Position bias", draw, "The clicks that one product draws, against the top, with a 95% interval."
    )


def listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
