"""An exec plugin. Its token is its arguments and $SUFFIX, and it says on stderr what it was told.

With $STATUS, it answers with that instead.
"""

import json
import os
import sys

if __name__ == "__main__":
    request = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
    print("plugin:", json.dumps(request, sort_keys=True), file=sys.stderr)
    token = "-".join(sys.argv[1:]) + os.environ.get("SUFFIX", "")
    if request["spec"]["interactive"]:
        token += input()
    status = json.loads(os.environ.get("STATUS", "null")) or {"token": token}
    print(json.dumps(request | {"status": status}))
