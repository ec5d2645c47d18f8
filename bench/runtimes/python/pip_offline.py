"""Has pip install the wheel of itself that Python carries, and then list and check what is installed, many times over."""
import ensurepip
import glob
import os
import tempfile

from pip._internal.cli.main import main

folders = [os.path.join(os.path.dirname(ensurepip.__file__), "_bundled"), "/usr/share/python-wheels"]
wheel = [path for folder in folders for path in glob.glob(folder + "/pip-*.whl")][0]
for _ in range(24):
    # In memory, since py-spy would count some of the waiting for a disk.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as target:
        for command in ["install", "--no-index", "--no-compile", "--target", target, wheel], ["list"], ["check"], ["show", "--files", "pip"]:
            main(["--isolated", "--disable-pip-version-check", "--no-cache-dir", *command])
