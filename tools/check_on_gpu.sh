#!/usr/bin/env bash
# Everything that needs a GPU, in order: the tests, the benchmark, and both recipes on all of VOC07.
# usage: check_on_gpu.sh VOC_COCO_DIR
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
data=${1:?give the folder that holds VOCdevkit/ and coco/}
use_python
"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "error: PyTorch sees no GPU")'
"$tools/run_tests.sh" -q
"$python" "$tools/benchmark.py" peers --voc-coco "$data" --images 50
for recipe in unkad_plus unkad; do
  time "$tools/run_four_step.sh" --recipe $recipe --voc-coco "$data"
done
"$python" "$tools/benchmark.py" rules detection epoch precision --voc-coco "$data" --images 50
