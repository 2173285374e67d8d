"""Starts a published server as its console script would: python launch.py SETTINGS.json"""

import json
import os
import pkgutil
import sys
from pathlib import Path

settings = json.loads(Path(sys.argv[1]).read_text("utf-8"))
# It must not find the accounts of whoever runs the tests.
for name in os.environ.keys() - {"PATH", "SYSTEMROOT"}:
    del os.environ[name]
os.environ.update(settings["env"])
os.chdir(settings["cwd"])
sys.dont_write_bytecode = False  # each is started several times
sys.path[:1] = settings["path"]
sys.modules.update(dict.fromkeys(settings["not_installed"]))
sys.argv[1:] = settings["args"]
pkgutil.resolve_name(settings["entry"])()
