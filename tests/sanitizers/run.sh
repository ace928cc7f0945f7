#!/bin/sh
# run.sh PRESET JOBS: runs the preset's tests. A report from a rank may fail none, since the supervisor replaces a
# rank that dies, so every process writes its reports to one folder, which must stay empty.
set -eu
reports=build/$1/reports
rm -rf "$reports"
mkdir "$reports"
status=0
ctest --preset "$1" --parallel "$2" || status=$?
for report in "$reports"/*; do
  [ -f "$report" ] || continue
  echo "== $report"
  cat "$report"
  status=1
done
exit $status
