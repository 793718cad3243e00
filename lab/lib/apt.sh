# shellcheck shell=bash
# Debian packages. Used by lab/lab and by ./check.

# apt_install PACKAGE...: installs those that are missing, and never removes one.
apt_install() (
    local package missing=() policy=/usr/sbin/policy-rc.d
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    echo "installing ${missing[*]}" >&2
    # The lab starts its own daemons, so keep the packages from starting theirs.
    if [[ ! -e $policy ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' >"$policy"
        chmod +x "$policy"
    fi
    local apt=(apt-get -qq -o DPkg::Lock::Timeout=600 -o Dpkg::Use-Pty=0)
    export DEBIAN_FRONTEND=noninteractive
    # One unreachable source need not matter: the install says whether it did.
    "${apt[@]}" update || true
    "${apt[@]}" install -y --no-install-recommends --no-remove "${missing[@]}" >/dev/null
)
