#!/usr/bin/env bash
# Install flowlab into a fresh environment outside the checkout, and put it to its three uses.
#
#   tests/installation.sh wheel | sdist | git | oldest
#
# `git` installs the last commit. `oldest` takes each dependency at its lower bound, and runs the tests too.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export FLOWLAB_CACHE="${FLOWLAB_CACHE:-$work/cache}" MPLBACKEND=Agg

uv() { "$root/.venv/bin/uv" --quiet "$@"; }
uv venv --python "$root/.venv/bin/python" env
source env/bin/activate
case "${1:?say wheel, sdist, git or oldest}" in
    wheel | sdist) uv build "--$1" --out-dir dist "$root" && uv pip install "$(echo dist/flowlab_ode-*)[explore]" ;;
    git) uv pip install "flowlab-ode[explore] @ git+file://$root" ;;
    oldest)
        uv pip install --resolution lowest-direct "$root[dask,explore]"
        # The tests make warnings errors, and a newer pyparsing warns about the old matplotlib.
        uv pip install h5netcdf playwright pytest-timeout pytest-xdist sympy xarray "pyparsing<3.3"
        ;;
    *) echo "unknown kind of installation: $1" >&2 && exit 2 ;;
esac

# Two processes compile for the first time at once.
python -m studies slowdown --quick --out runs &
flowlab run --teacher pos --flow natural --u 1e-2 --z 1.5 --t-end 1 --digits 6 --out escape.h5
wait $!
test -s runs/report.html
python -c "import flowlab as fl; assert fl.load('escape.h5').end.reason == 'step_unit'"
flowlab compare escape.h5 --charts moments step --plot charts.png
test -s charts.png

flowlab explore escape.h5 --no-browser > address.txt &
trap 'kill $! || true; rm -rf "$work"' EXIT
"$root/.venv/bin/python" "$root/tests/explore/browser.py" address.txt step_unit

if [ "$1" = oldest ]; then
    cd "$root" && pytest -q -n 2
fi
