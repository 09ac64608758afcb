# Sourced by the scripts beside it. `use_python MODULE...` sets $python to an interpreter that has mmunkad and those
# modules: $PYTHON or the one on PATH if it has them, or else one in .venv, which it sets up on first use.
tools=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

has_modules() {
  (cd / && "$1" -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' "${@:2}") 2>/dev/null
}

use_python() {
  local checkout=${tools%/*}
  python=$(command -v "${PYTHON:-python3}")
  has_modules "$python" mmunkad mmcv "$@" && return
  if ! cmp -s "$checkout/constraints.txt" "$checkout/.venv/installed"; then
    echo "Installing mmunkad into $checkout/.venv" >&2
    # The tested Python, if it is installed. ONNX Runtime has no build for a later one yet.
    [[ ${PYTHON:-} ]] || python=$(command -v "python$(<"$checkout/.python-version")" || echo "$python")
    (cd "$checkout" && "$python" -m venv --clear .venv)
    "$checkout/.venv/bin/pip" install --quiet -c "$checkout/constraints.txt" -e "$checkout[lite,dev]"
    cp "$checkout/constraints.txt" "$checkout/.venv/installed"
  fi
  python=$checkout/.venv/bin/python
}
