"""The versions of the packages that a pipeline has imported."""

import sys


def imported_packages() -> dict[str, str]:
    """A package's own `__version__` is that of the code which runs, also in an editable install."""
    versions = {}
    for name, module in list(sys.modules.items()):
        if "." not in name and not name.startswith("_") and name not in sys.stdlib_module_names:
            own = getattr(module, "__dict__", {})
            # transformers and diffusers keep it aside, to import their parts lazily.
            lazy = own.get("_objects")
            version = (lazy if isinstance(lazy, dict) else own).get("__version__")
            if isinstance(version, str):
                versions[name] = str(version)
    return versions
