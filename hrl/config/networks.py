"""Network options that all levels share: h-baselines' further ones, and the user's factories."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

from hrl.config.options import ANY, AT_LEAST_ONE, NON_NEGATIVE, Config, Range, like, setting
from hrl.errors import UserError

T = TypeVar("T")
ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid")


class Factories(NamedTuple):
    """What the settings of these names stand for, once the user has passed them."""

    actor_factory: Callable[..., Any] | None = None
    critic_factory: Callable[..., Any] | None = None
    optimiser_factory: Callable[..., Any] | None = None
    learner: Callable[..., Any] | None = None


def _model(name: str, default: T, help: str, within: Range = ANY, **details: Any) -> T:
    return setting(default, help, within, flags=(f"--model_params:{name}",), **details)


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    """Further network options."""

    act_fun: str = _model("act_fun", "relu", "activation of hidden layers", choices=ACTIVATIONS)
    batch_norm: bool = _model("batch_norm", False, "batch normalisation before each activation")
    dropout: bool = _model("dropout", False, "drop half of the hidden units in updates")
    model_type: str = _model(
        "model_type",
        "fcnet",
        "conv reads the start of the state as an image, at the top level only",
        choices=("fcnet", "conv"),
    )
    ignore_image: bool = _model("ignore_image", False, "the state starts with an image; drop it")
    image_height: int = _model("image_height", 32, "rows of the image", AT_LEAST_ONE)
    image_width: int = _model("image_width", 32, "columns of the image", AT_LEAST_ONE)
    image_channels: int = _model("image_channels", 3, "values of each pixel", AT_LEAST_ONE)
    filters: tuple[int, ...] = _model(
        "filters", (16, 16, 16), "channels of each convolution", AT_LEAST_ONE
    )
    kernel_sizes: tuple[int, ...] = _model("kernel_sizes", (5, 5, 5), "their sizes", AT_LEAST_ONE)
    strides: tuple[int, ...] = _model("strides", (2, 2, 2), "their strides", AT_LEAST_ONE)
    ignore_flat_channels: tuple[int, ...] = _model(
        "ignore_flat_channels",
        (),
        "entries of the state, counted after any image, that no network sees",
        NON_NEGATIVE,
    )
    actor_factory: str | None = setting(
        None, "my_module:name of a function from (inputs, outputs) to the actor's network"
    )
    critic_factory: str | None = setting(None, "the same for each critic")
    optimiser_factory: str | None = setting(
        None, "the same from (parameters, lr) to an optimiser, as torch.optim:RMSprop"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("filters", "kernel_sizes", "strides", "ignore_flat_channels"):
            if isinstance(value := getattr(self, name), int):
                object.__setattr__(self, name, (value,))
        if not len(self.filters) == len(self.kernel_sizes) == len(self.strides):
            raise UserError(
                "filters, kernel_sizes and strides differ in length; give each one value for "
                "every convolution"
            )

    @property
    def image_size(self) -> int:
        """Entries at the start of the state that are an image."""
        has_image = self.model_type == "conv" or self.ignore_image
        return has_image * self.image_height * self.image_width * self.image_channels

    @property
    def convolves(self) -> bool:
        """Whether the networks see the image."""
        return self.model_type == "conv" and not self.ignore_image

    def below_the_top(self) -> Self:
        """The options of a lower level, which never sees the image."""
        return replace(self, ignore_image=True) if self.convolves else self


@dataclass(frozen=True, kw_only=True)
class SteadyNetworkConfig(NetworkConfig):
    """An on-policy learner's networks must give the same outputs in acting and in an update."""

    _unused = ("batch_norm", "dropout")
    act_fun: str = like(NetworkConfig, "act_fun", "tanh")
