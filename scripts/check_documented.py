"""Fails on the undocumented names that Doxygen lets pass: types with no members, and scopes."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

KINDS = {"class", "struct", "union", "concept", "namespace"}


def undocumented(folder: Path) -> Iterator[str]:
    for entry in ElementTree.parse(folder / "index.xml").iterfind("compound"):
        kind, name = entry.attrib["kind"], entry.findtext("name", "")
        # The headers also mention namespaces that are not ours, such as std.
        if kind not in KINDS or (kind == "namespace" and not name.startswith("torchlap")):
            continue
        page = ElementTree.parse(folder / f"{entry.attrib['refid']}.xml")
        is_private = page.find("compounddef[@prot='private']") is not None
        if not is_private and page.find("compounddef/briefdescription/para") is None:
            yield f"error: the {kind} {name} is not documented"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Doxygen's XML output")
    faults = list(undocumented(parser.parse_args().folder))
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
