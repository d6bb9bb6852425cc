"""The settings of the simulated world, and of the agent that learns in it."""

from typing import Annotated, Literal, Self

from pydantic import field_validator, model_validator

from tillwise.errors import suggest
from tillwise.settings import Search, Settings, setting

TRAITS = (
    "rationality",
    "enjoyment",
    "interest_threshold",
    "satisfaction_threshold",
    "persistence",
    "patience",
)
INTEREST_PREFIX = "interest_"
Profile = dict[str, float | list[float]]


class WorldSettings(Settings):
    world: Literal["shop", "interest_evolution"] = setting(
        "shop", "The shop, or the fixed setting of Ie et al. (2019) as an outside check."
    )
    choice_model: Literal["dbn", "logit", "cascade"] = setting("dbn", "How a consumer browses a slate.")
    candidate_count: int = setting(20, "Products on offer at each step.", ge=2, le=500)
    slate_size: int = setting(4, "Products shown at each step.", ge=1, le=30)
    rationality: float = setting(0.5, "α: how far quality, not interest, satisfies.", ge=0, le=1)
    enjoyment: float = setting(0.1, "β: the patience that a satisfying slate gives back.", ge=0, lt=1)
    interest_threshold: float | None = setting(
        None, "The interest that earns a click. Empty means 0.5.", ge=0, le=1
    )
    satisfaction_threshold: float | None = setting(
        None, "The satisfaction that adds to cart. Empty means 0.7.", ge=0, le=1
    )
    persistence: float = setting(0.7, "θ: the chance of examining the next item.", ge=0, le=1)
    patience: float = setting(10.0, "A consumer's patience on arrival. A slate costs 1.", gt=0, le=200)
    satisfaction_noise: float = setting(0.05, "The standard deviation of satisfaction.", ge=0.001, le=1)
    satisfaction_weight: float = setting(
        0.5, "Satisfaction's share of the reward. Profit has the rest.", ge=0, le=1
    )
    population: list[Profile] = setting(
        [],
        "Kinds of consumer, each with a share and any traits or interest_TOPIC as a number or a "
        "[low, high] range: [{share: 3, rationality: 0.2}, {share: 1, enjoyment: [0.1, 0.8]}].",
        max_length=20,
    )
    consumer_kinds: int | None = setting(
        None, "The kinds of consumer to find in events. Empty means as many as the log shows.", ge=1, le=10
    )
    event_names: dict[str, Literal["impression", "skip", "click", "view", "cart", "purchase"]] = setting(
        {}, "What your log's own event names mean: {tap: click}."
    )

    @field_validator("population")
    @classmethod
    def _check_profiles(cls, profiles: list[Profile]) -> list[Profile]:
        for profile in profiles:
            for name, value in profile.items():
                _check_entry(name, value)
        return profiles

    @model_validator(mode="after")
    def _check_world(self) -> Self:
        if self.slate_size >= self.candidate_count:
            raise ValueError("slate_size must be less than candidate_count, or there is nothing to choose.")
        if self.world == "interest_evolution":
            for name, field in WorldSettings.model_fields.items():
                if name not in ("seed", "world") and getattr(self, name) != field.default:
                    raise ValueError(f"world=interest_evolution has fixed rules. Remove the setting {name}.")
        return self


def _check_entry(name: str, value: float | list[float]) -> None:
    ends = value if isinstance(value, list) else [value, value]
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ValueError(f"{name} must be a number or a range [low, high], not {value}.")
    low, high = ends
    if name == "share":
        allowed, limits = low == high > 0, "one number above 0"
    elif name in TRAITS:
        for end in ends:  # a profile's trait has the limits of the setting that it replaces
            WorldSettings.model_validate({name: end})
        return
    elif name.startswith(INTEREST_PREFIX):
        allowed, limits = low >= 0 and high <= 1, "from 0 to 1"
    else:
        raise ValueError(f"A profile has no '{name}'. {suggest(name, ['share', *TRAITS, 'interest_TOPIC'])}")
    if not allowed:
        raise ValueError(f"{name} must be {limits}, not {value}.")


class SlateSettings(WorldSettings):
    variant: Literal["slateq", "paper"] = setting(
        "slateq", "Value a slate by choice probabilities, or by the paper's plain sum of Q."
    )
    update: Literal["q_learning", "sarsa"] = setting(
        "q_learning", "Bootstrap on the best next slate, or on the one that was shown."
    )
    builder: Literal["exact", "greedy", "top_k"] = setting(
        "exact", "How the slate is assembled. variant=paper always takes the top k."
    )
    steps: int | None = setting(
        None,
        "Slates shown in training. Empty means 60,000 in the shop, 300,000 in interest_evolution and "
        "40,000 for variant=paper.",
        ge=1000,
        le=50_000_000,
    )
    discount: float = setting(1.0, "γ: the worth of the next slate against this one.", ge=0, le=1)
    learning_rate: Annotated[float, Search(0.002, 0.02, log=True)] = setting(
        0.01, "Adam's first step size. It falls to zero.", gt=0, le=1
    )
    exploration: Annotated[float, Search(0.05, 0.4)] = setting(
        0.15, "The share of training slates that are random.", ge=0, le=1
    )
    target_rate: float = setting(0.2, "How far the target network follows at each update.", gt=0, le=1)
    hidden_size: int = setting(32, "The width of the network.", ge=4, le=512)
    batch_size: int = setting(256, "Replayed slates in each update.", ge=8, le=4096)
    replay_size: int = setting(50_000, "Recent slates kept for replay.", ge=1000, le=1_000_000)
    test_episodes: int = setting(5000, "Episodes that each policy is tested on.", ge=10, le=1_000_000)
    study_seeds: int = setting(3, "Repeats of the heterogeneity study. 0 turns it off.", ge=0, le=20)
    study_steps: int = setting(
        5000, "Further training for each kind of consumer in the study.", ge=1000, le=50_000_000
    )
    study_episodes: int = setting(500, "Test episodes for each kind and repeat.", ge=10, le=1_000_000)

    @property
    def training_steps(self) -> int:
        usual = 40_000 if self.variant == "paper" else 60_000 if self.world == "shop" else 300_000
        return self.steps or usual
