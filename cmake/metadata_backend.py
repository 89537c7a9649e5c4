"""Answers pip's one question to a source package's build backend from the package's PKG-INFO.

`pip download` would otherwise install and run the real backend and its unpinned dependencies, only to read a version.
"""

import shutil
from pathlib import Path


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: object = None) -> str:
    folder = Path(metadata_directory, "package.dist-info")
    folder.mkdir()
    shutil.copy("PKG-INFO", folder / "METADATA")
    return folder.name
