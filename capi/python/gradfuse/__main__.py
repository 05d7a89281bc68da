"""Starts the `gradfuse` command that the wheel carries."""

import os
import sys

from ._library import PREFIX


def main() -> None:
    command = PREFIX / "bin" / "gradfuse"
    if not command.exists():
        sys.exit(f"gradfuse: {command} is missing; install the package with pip")
    os.execv(command, ["gradfuse", *sys.argv[1:]])


if __name__ == "__main__":
    main()
