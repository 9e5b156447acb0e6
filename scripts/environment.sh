# Sourced by the other scripts: it moves to the project's root, and installs only what is missing.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

debian_packages() {
    command -v dpkg-query >/dev/null || return 0
    local missing=() as_root=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q "ok installed" || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Takes the extras, with commas between.
python_environment() {
    local extras=${1:-} stamp
    stamp=".venv/installed-$extras-$(cat pyproject.toml scripts/constraints.txt | cksum | cut -d' ' -f1)"
    [ ! -e "$stamp" ] || return 0
    if ! .venv/bin/python -m pip --version >/dev/null 2>&1; then
        python3 -c "import ensurepip" 2>/dev/null || debian_packages python3 python3-venv
        python3 -m venv --clear .venv
    fi
    echo "Installing fedvis into .venv" >&2
    .venv/bin/python -m pip install --quiet --constraint scripts/constraints.txt --editable ".${extras:+[$extras]}"
    touch "$stamp"
}
