from distcl.cli.options import Settings, grouped, request_of
from distcl.cli.views.output import busy, show


@grouped("seed")
def fetch(settings: Settings) -> None:
    """Download and decode a data set, and any pretrained weights, for machines that have no network."""
    from distcl.data.cache import cache_folder
    from distcl.data.sources.source import Source
    from distcl.models.pretrained_weights import download_weights
    from distcl.models.resnet import pretrained_name

    with busy("Fetching"):
        config = request_of(settings).resolve()
        source = Source(config.settings)
        train, test = (len(source.split(name).labels) for name in ("train", "test"))
        show(f"{config.settings.dataset} is ready in {cache_folder()}: {train:,} training and {test:,} test images.")
        if (backbone := pretrained_name(config.settings.model)) and not config.values.get("model.weights"):
            download_weights(backbone)
            show(f"The weights of {backbone} are in the Hugging Face cache.")
