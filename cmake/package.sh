#!/bin/sh
# package.sh BUILD VERSION: leaves a .deb and a relocatable archive in BUILD.
set -eu
build=$(cd "$1" && pwd)
version=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
umask 022

# The .deb depends on the system's libraries. NVIDIA's are optional, so the CUDA module is not asked for its own.
cmake --install "$build" --prefix deb/usr --strip >/dev/null
# The module for every GPU takes the place of this machine's.
find deb -name libtroupe_cuda.so -delete
cmake --install "$build" --prefix deb/usr --strip --component all-gpus >/dev/null
mkdir debian deb/DEBIAN
touch debian/control
architecture=$(dpkg --print-architecture)
depends=$(dpkg-shlibdeps -O --warnings=0 deb/usr/bin/troupe | sed 's/^shlibs:Depends=//')
test -n "$depends"
cat >deb/DEBIAN/control <<END
Package: troupe
Version: $version
Architecture: $architecture
Maintainer: The troupe project
Section: science
Priority: optional
Depends: $depends, ca-certificates
Description: fine-tunes transformers, with the same result under every parallel layout
END
echo 'activate-noawait ldconfig' >deb/DEBIAN/triggers
dpkg-deb --root-owner-group --build deb "$build/troupe_${version}_$architecture.deb"

# The archive brings every library but the C and C++ runtimes, each with its licence.
name=troupe-$version-linux-$(uname -m)
mv deb/usr "$name"
libraries=$(dirname "$(find "$name" -name libtroupe.so)")/troupe
licences=$name/share/doc/troupe/licences
mkdir -p "$libraries" "$licences"
ldd "$name/bin/troupe" | awk '$2 == "=>" && $1 !~ /^lib(c|m|resolv|stdc\+\+|gcc_s)\.so/ { print $3 }' >needed
while read -r library; do
  cp -L "$library" "$libraries"
  package=$(dpkg --search "*/$(basename "$(readlink -f "$library")")" | sed 's/[:,].*//; q')
  cp -L "/usr/share/doc/$package/copyright" "$licences/$package"
done <needed
tar --owner=0 --group=0 -czf "$build/$name.tar.gz" "$name"
echo "$build/$name.tar.gz"
