#!/usr/bin/env bash
# The four training steps, then a test. Each stage skips itself if it is finished, and resumes if it is not.
#
# usage: run_four_step.sh [--recipe NAME] [--voc-coco DIR | --data PATH] [--known A,B,... | --hide A,B,...]
#                         [--from MODEL] [--work-dir DIR] [--gpus N] [--cfg-options K=V ...]
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

recipe=unkad_plus
options=(--demo)
while (($#)); do
  case $1 in
    -h | --help) sed -n '2,5s/^# \{0,1\}//p' "$0" && exit ;;
    --recipe) recipe=${2:?--recipe needs a name} && shift ;;
    --recipe=*) recipe=${1#*=} ;;
    *) options+=("$1") ;;
  esac
  shift
done

use_python
for stage in 1 2 3 4; do
  "$python" "$tools/train.py" "stage${stage}_$recipe" "${options[@]}"
done
"$python" "$tools/test.py" "stage4_$recipe" "${options[@]}"
