#!/usr/bin/env bash
# Runs the container tests under Podman and Apptainer, as an ordinary user. Started by root, it makes
# the user envdoc-test for that, who must be able to read this checkout.
# Usage: containers/test-runtimes.sh CONDA_ENVIRONMENT [PYTEST_ARGUMENT...]
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$(realpath "$1")
shift
work=$(mktemp -d)
trap 'chmod -R u+rwX "$work"; rm -rf --one-file-system "$work"' EXIT

uv venv -q --python "$tools/bin/python" "$work/venv"
uv pip install -q --python "$work/venv" --link-mode=copy --compile-bytecode -e . --group test
docker save envdoc-test:latest >"$work/image.tar"

as_user=()
if [[ $EUID == 0 ]]; then
    command -v newuidmap >/dev/null || apt-get install -qq uidmap
    id envdoc-test &>/dev/null || useradd --create-home envdoc-test
    chown -R envdoc-test: "$work"
    as_user=(runuser -u envdoc-test -- env -i "HOME=$(echo ~envdoc-test)" LANG=C.UTF-8 "CI=${CI:-}")
fi
"${as_user[@]}" env PATH="/usr/bin:/bin:$tools/bin" ENVDOC_IMAGE_ARCHIVE="$work/image.tar" \
    HYPOTHESIS_STORAGE_DIRECTORY="$work/hypothesis" "$work/venv/bin/pytest" \
    -p no:cacheprovider --basetemp="$work/tests" -m runtimes "$@"
