#!/bin/sh
# Packs the GPU check, and runs it from another folder: archive_test.sh STANDIN_MODULE PACK_COMMAND...
set -eux
standin=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

if "$@" --module "$standin" --archive refused.tar.gz 2>refusal; then exit 1; fi
grep 'never shipped' refusal

"$@" --archive check.tar.gz
mkdir 'another folder'
tar xzf check.tar.gz -C 'another folder'
check='another folder/troupe-gpu-check'

reports_no_device() {
  status=0
  CUDA_VISIBLE_DEVICES=-1 "$check/run" --output "$1" || status=$?
  test $status = 2
  grep 'there is no device' "$1/report.txt"
  # Only a module that has loaded knows these versions.
  grep 'cuBLASLt [0-9].*NCCL [0-9]' "$1/report.txt"
}
reports_no_device plain
test ! -e "$check/fallback/troupe"

# A host with an older C library gets the archive's, with its loader, and so must each rank of a job.
echo "glibc='glibc 99'" >>"$check/built"
chmod a-x "$check"/bin/*
reports_no_device fallback
"$check/run" --output rehearsal --module "$standin" --tiny --only parity --item 'fp32, SGD'
