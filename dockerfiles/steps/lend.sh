# Gathers what a cell takes from another image or from a folder, as links in OUT:
#   lend.sh OUT library FOLDER PATTERN...   into lib/. With no FOLDER, it is where the loader looks
#   lend.sh OUT package NAME                into site/
# The libraries that those load go into needs/, for a cell that lacks them.
set -eu
out=$1 kind=$2 place=$3
shift 3
mkdir -p "$out/lib" "$out/site" "$out/needs"

candidates() {
    if [ -n "$place" ]; then
        printf '%s\n' "$place" "$place/lib" "$place/lib64"
        return
    fi
    echo "${LD_LIBRARY_PATH:-}" | tr : '\n'
    PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null | sed -n 's#.*64) => \(.*\)/[^/]*$#\1#p' | uniq
    find / -xdev -name "lib$1.so*" -not -path '*/stubs/*' 2>/dev/null | sed 's#/[^/]*$##'
}

folder_with() {
    candidates "$1" | while IFS= read -r folder; do
        for file in "$folder"/lib$1.so*; do
            if [ -n "$folder" ] && [ -f "$file" ]; then echo "$folder" && exit; fi
        done
    done
}

# By the names that programs ask for: not the linker's libX.so, nor the file behind a link.
link_libraries() {
    for file in "$folder"/lib$1.so*; do
        wanted=yes
        for other in "${file%.so*}".so.*; do
            if [ "$other" != "$file" ] && [ "$other" -ef "$file" ]; then
                case $file in *.so) wanted= ;; "$other".*) [ -L "$file" ] || wanted= ;; esac
            fi
        done
        if [ -n "$wanted" ] && [ -f "$file" ]; then ln -sf "$file" "$out/lib/"; fi
    done
}

link_package() {
    python3 - "$place" "$out/site" <<'PYTHON'
import sys
from importlib import metadata
from pathlib import Path

name, out = sys.argv[1:]
try:
    package = metadata.distribution(name)
except metadata.PackageNotFoundError:
    sys.exit(f"error: it has no package {name}")
site, record = Path(package.locate_file("")), Path(package._path)
listed = [str(file) for file in package.files] if package.read_text("RECORD") else []
if "packages" not in site.name or '"editable": true' in (package.read_text("direct_url.json") or ""):
    sys.exit(f"error: its {name} is an editable install, which can't be taken out of it")
tops = [] if listed else (package.read_text("top_level.txt") or name).split()
for path in [record.name, *listed, *tops, *(f"{top}.py" for top in tops)]:
    is_ours = not path.startswith(("..", f"{record.name}/")) and not path.endswith(".pyc")
    if is_ours and (site / path).exists() and not Path(out, path).exists():
        Path(out, path).parent.mkdir(parents=True, exist_ok=True)
        Path(out, path).symlink_to(site / path)
PYTHON
}

if [ "$kind" = package ]; then
    folder=
    link_package
else
    folder=$(folder_with "$1")
    [ -n "$folder" ] || { echo "error: it has no lib$1.so" >&2 && exit 1; }
    for pattern; do link_libraries "$pattern"; done
fi

# The C library, the driver and Python belong to their own system, and so do other packages.
find -L "$out/lib" "$out/site" -type f \( -name '*.so' -o -name '*.so.*' \) | while IFS= read -r file; do
    LD_LIBRARY_PATH=${folder:+$folder:}${LD_LIBRARY_PATH:-} ldd "$(readlink -f "$file")" 2>/dev/null || true
done | sed -n 's#^[[:space:]]*\([^ /]*\) => \(/.*\) (0x.*#\1 \2#p' | sort -u | while read -r name path; do
    case $name in libc.so* | libm.so* | libdl.so* | librt.so* | libpthread.so* | libutil.so*) continue ;; esac
    case $name in libresolv.so* | libcuda.so* | libnvidia-* | libpython*) continue ;; esac
    case $kind$path in package*-packages/*) continue ;; esac
    [ -e "$out/lib/$name" ] || ln -sf "$path" "$out/needs/$name"
done
