from helpers import BACKBONE, cli, needs_backbone


@needs_backbone
def test_fetch_readies_pretrained_weights_and_refuses_data_that_cannot_be_downloaded():
    outcome = cli("fetch", "digits", "--method=er", "--set", f"model.backbone={BACKBONE}")
    assert (outcome.status, "weights of resnet18.a1_in1k are in" in outcome.out) == (0, True), outcome.err
    refused = cli("fetch", "tiny-imagenet")
    assert (refused.status, "cannot download tiny-imagenet" in refused.err) == (2, True)
