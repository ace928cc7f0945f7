#!/bin/sh
# Installs the missing Debian or Ubuntu packages among those on standard input, which has the form of
# debian-packages.txt. The arguments name packages whose daemons are to stay off, if this installs them.
# With --missing it only lists them.
set -eu

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
  echo "This system has no apt, so its packages are not checked; see cmake/debian-packages.txt." >&2
  exit 0
fi

missing=
while read -r names; do
  case $names in '' | '#'*) continue ;; esac
  if ! dpkg-query --show --showformat '${db:Status-Status}\n' $names 2>/dev/null | grep -qx installed; then
    missing="$missing ${names%% *}"
  fi
done
[ -n "$missing" ] || exit 0
if [ "${1-}" = --missing ]; then
  echo $missing
  exit 0
fi

echo "Installing missing packages:$missing" >&2
sudo=
if [ "$(id -u)" != 0 ]; then
  if ! command -v sudo >/dev/null; then
    echo "There is no sudo here. As root, run: apt-get update && apt-get install$missing" >&2
    exit 1
  fi
  sudo=sudo
fi

# One broken source fails the update, though the others may hold all that is needed.
$sudo apt-get update || echo "apt-get update failed; trying the lists at hand." >&2
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends --no-remove \
  -o DPkg::Lock::Timeout=300 $missing

[ -d /run/systemd/system ] || exit 0
for daemon in "$@"; do
  case "$missing " in *" $daemon "*) $sudo systemctl disable --now "$daemon" ;; esac
done
