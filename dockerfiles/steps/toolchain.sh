# Installs whichever of the compiler, ccache, git and Python's headers the base lacks.
. /matrix/common/apt.sh

missing=
for tool in g++ make git ccache; do
    command -v "$tool" >/dev/null || missing="$missing $tool"
done
headers=$("$MATRIX_VENV/bin/python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
[ -f "$headers/Python.h" ] || missing="$missing lib$(basename "$headers")-dev"

# shellcheck disable=SC2086 # a list of names
[ -z "$missing" ] || apt_install $missing
