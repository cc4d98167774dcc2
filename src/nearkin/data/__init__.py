"""Sample tables that ship with the package. README.md in this folder credits them."""

from pathlib import Path

from nearkin._utils.errors import unknown


def sample_path(name: str) -> Path:
    """Return the path of a sample CSV file: ``"ames"``, ``"attrition"`` or ``"penguins"``.

    >>> sample_path("ames").name
    'ames.csv'
    """
    paths = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.csv"))}
    if name not in paths:
        raise unknown("sample table", name, paths)
    return paths[name]
