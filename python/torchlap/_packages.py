"""The versions of the packages that a pipeline has imported."""

import sys
from types import ModuleType


def imported_packages() -> dict[str, str]:
    """A package's own `__version__` is that of the code which runs, also in an editable install."""
    versions = {}
    for name, module in list(sys.modules.items()):
        is_package = "." not in name and name[:1] != "_" and name not in sys.stdlib_module_names
        if is_package and issubclass(type(module), ModuleType):
            # Any other way to it would load a module that is lazy.
            own = object.__getattribute__(module, "__dict__")
            # transformers and diffusers keep it aside, to import their parts lazily.
            lazy = own.get("_objects")
            version = (lazy if isinstance(lazy, dict) else own).get("__version__")
            if isinstance(version, str):
                versions[name] = str(version)
    return versions
