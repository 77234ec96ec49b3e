"""Fills the caches with all that a command would download."""

from collections.abc import Iterator

from distcl.data.cache_space import cache_folder
from distcl.data.sources.source import Source
from distcl.models.pretrained_weights import download_weights
from distcl.models.resnet import pretrained_name
from distcl.workflows.request import Request


def fetch_ahead(request: Request) -> Iterator[str]:
    """Yields a sentence for each thing that is now ready."""
    config = request.resolve()
    source = Source(config.settings)
    train, test = (len(source.split(name).labels) for name in ("train", "test"))
    yield f"{config.settings.dataset} is ready in {cache_folder()}: {train:,} training and {test:,} test images."
    if (backbone := pretrained_name(config.settings.model)) and not config.values.get("model.weights"):
        download_weights(backbone)
        yield f"The weights of {backbone} are in the Hugging Face cache."
