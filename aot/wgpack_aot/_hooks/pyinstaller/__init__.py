"""The folder of PyInstaller's hook, which an entry point in pyproject.toml names."""

from pathlib import Path


def hook_folders() -> list[str]:
    return [str(Path(__file__).parent)]
