#!/bin/sh
# Runs one step of a build, in an image, with the user's network settings for this step alone.
set -eu

PRIVATE=$(mktemp -d) # the secret writes the CA bundle and .netrc here
trap 'rm -rf "$PRIVATE"' EXIT
for file in /run/secrets/network /matrix/network; do
    if [ -f $file ]; then . $file; fi
done

export MATRIX_UV=/matrix/common/uv MATRIX_VENV=/opt/matrix/venv MATRIX_INPUTS=/matrix/inputs
export UV_CACHE_DIR=/matrix/cache/uv UV_LINK_MODE=copy CCACHE_DIR=/matrix/cache/ccache
export UV_PYTHON_INSTALL_DIR=/opt/matrix/python DEBIAN_FRONTEND=noninteractive
# BuildKit drops what a step prints after its first megabyte, and an error comes last.
export MATRIX_TREES=/matrix/cache/trees MATRIX_BRIEF_OUTPUT=1

step=/matrix/common/$1
shift
case $step in
*.sh) UV_NO_CACHE=1 sh -eu "$step" "$@" ;;
*) "$MATRIX_VENV/bin/python" -B "$step" "$@" ;;
esac
