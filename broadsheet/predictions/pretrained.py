"""The models whose weights are inside the package."""

from broadsheet.runtime.code_bundle import PACKAGE_ROOT

ADS_BASE = "ads-base"
PRETRAINED_MODEL_URIS = {ADS_BASE: str(PACKAGE_ROOT / "models" / "pretrained" / ADS_BASE)}
