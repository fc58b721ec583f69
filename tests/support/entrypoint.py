"""The `grove` command, with the pod's token under the folder that stands for its root."""

import os
from pathlib import Path

from grove.cli.main import main
from grove.runtime import credentials

if __name__ == "__main__":
    credentials.POD_ACCOUNT = Path(os.environ["POD_ROOT"] + str(credentials.POD_ACCOUNT))
    main()
