#!/bin/sh
# Prints where `make` takes its packages from: apt, conda, or none, which leaves them to the user.
set -eu

has_all() { sh "$(dirname "$0")/install-packages.sh" --missing <"$(dirname "$0")/debian-packages.txt" | { ! grep -q .; }; }
may_install() { [ "$(id -u)" = 0 ] || sudo -n true 2>/dev/null || id -Gn | grep -qwE 'sudo|admin'; }
# Debian 12's and Ubuntu 24.04's libraries are new enough, and Ubuntu 22.04's are not. The C library dates a release.
is_recent() { dpkg --compare-versions "$(getconf GNU_LIBC_VERSION | cut -d ' ' -f 2)" ge 2.36; }

if command -v apt-get >/dev/null && is_recent && { has_all || may_install; }; then
  echo apt
elif [ "$(uname -sm)" = "Linux x86_64" ]; then
  echo conda
else
  echo none
fi
