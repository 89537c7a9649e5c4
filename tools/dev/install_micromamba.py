"""Installs conda-forge's micromamba in the prefix given, for a machine that has no conda client."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str) -> None:
    records = await solve(["conda-forge"], ["micromamba"], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
