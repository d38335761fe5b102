"""The blocks of a page of the manual that are marked to be run."""

import os
import re
import subprocess


def blocks_of(page, language):
    return re.findall(rf"^```{language}\b *(.*?)\n(.*?)^```", page.read_text(), re.M | re.S)


def commands_of(page):
    """The text and exit status of each block opened with `sh run` or `sh run status=N`."""
    return [
        (text, int(tag.partition("status=")[2] or 0))
        for tag, text in blocks_of(page, "sh")
        if tag.startswith("run")
    ]


def run_commands(page, folder, programs, tutorial, libraries):
    """A page's blocks run in order in one folder, as a reader would run them."""
    (folder / "my_bench").symlink_to(tutorial)
    for library in libraries:
        (folder / library.name).symlink_to(library)
    env = {**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"}
    for text, status in commands_of(page):
        done = subprocess.run(
            ["bash", "-euc", text], cwd=folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == status, text + done.stdout[-2000:] + done.stderr[-2000:]
