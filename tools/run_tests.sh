#!/usr/bin/env bash
# Run the tests; arguments go to pytest.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
use_python pytest hypothesis hatchling mim importlinter
cd "$tools/.."
"$python" -m pytest "$@"
