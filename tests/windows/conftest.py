import os

collect_ignore_glob = [] if os.environ.get("PUNA_WINE") else ["test_*.py"]
