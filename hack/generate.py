"""Writes the files that are generated from the models. With --check, only compares them."""

import sys
from pathlib import Path

import reference

from grove.api.crds import DEFINITIONS, as_yaml

ROOT = Path(__file__).resolve().parent.parent
CRDS = ROOT / "manifests" / "crds"
PAGES = {
    ROOT / "docs/api.md": reference.api,
    ROOT / "docs/configuration.md": reference.configuration,
}
NOTICE = "Generated from src/grove/api by `make generate`. Do not edit."


def main() -> None:
    wanted = {CRDS / f"{each.name}.yaml": f"# {NOTICE}\n{as_yaml(each)}" for each in DEFINITIONS}
    wanted |= {path: f"<!-- {NOTICE} -->\n\n{page()}" for path, page in PAGES.items()}
    present = {path: path.read_text() for path in (*CRDS.glob("*.yaml"), *PAGES) if path.exists()}
    stale = sorted(path for path in wanted | present if wanted.get(path) != present.get(path))
    if stale and "--check" in sys.argv:
        sys.exit(f"Out of date: {', '.join(path.name for path in stale)}. Run `make generate`.")
    for path in stale:
        if path in wanted:
            path.write_text(wanted[path])
        else:
            path.unlink()


if __name__ == "__main__":
    main()
