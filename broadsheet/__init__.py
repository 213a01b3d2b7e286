"""The public Python API, and all code that needs no engine: tables, storage, file formats and geometry."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from broadsheet.errors import BroadsheetError

if TYPE_CHECKING:
    from broadsheet.api.archive import Archive
    from broadsheet.api.model import Model

__all__ = ["Archive", "BroadsheetError", "Model"]
_MODULE_BY_EXPORT = {"Archive": "broadsheet.api.archive", "Model": "broadsheet.api.model"}


def __getattr__(name: str) -> Any:
    """Import an API class on first use, as the API imports Arrow and torch."""
    if name == "Model":
        _check_not_shadowed("models")
    if name in _MODULE_BY_EXPORT:
        return getattr(import_module(_MODULE_BY_EXPORT[name]), name)
    raise AttributeError(f"module 'broadsheet' has no attribute {name!r}")


def _check_not_shadowed(package_name: str) -> None:
    """Raise `ImportError` if `package_name` resolves to a module other than the package installed beside this one."""
    spec = find_spec(package_name)
    expected_path = Path(__file__).parent.parent / package_name / "__init__.py"
    if spec is None or (spec.origin and Path(spec.origin).resolve() == expected_path.resolve()):
        return
    shadowing_path = spec.origin or ", ".join(spec.submodule_search_locations or ())
    raise ImportError(
        f"{shadowing_path} shadows Broadsheet's package {package_name!r} ({expected_path.parent}); "
        "rename it, or run Python with -P to keep its directory off sys.path",
        name=package_name,
        path=shadowing_path,
    )
