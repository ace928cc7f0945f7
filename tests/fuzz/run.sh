#!/bin/sh
# run.sh BUILD SECONDS JOBS: fuzzes each parser. Its corpus, its log and any input that breaks it stay in BUILD.
set -eu
fixtures=$(dirname "$0")/../fixtures
export fixtures build="$1" seconds="$2"

ls "$fixtures/hostile" | xargs -P "$3" -n 1 sh -c '
  corpus=$build/corpus/$0
  mkdir -p "$corpus"
  if [ "$0" = template ]; then cp "$fixtures"/chat/*.jinja "$corpus"; fi
  options=
  if [ "$0" = columnar ]; then
    cp "$fixtures"/datasets/*.parquet "$fixtures"/datasets/*.arrow "$fixtures"/datasets/*.feather "$corpus"
    # Arrow reserves what a damaged header asks for, and touches none of it. So only resident memory counts.
    export ASAN_OPTIONS=allocator_may_return_null=1
    options=-malloc_limit_mb=2000000000
  fi
  if [ "$0" = model_config ]; then
    for config in "$fixtures"/models/*/config.json; do cp "$config" "$corpus/$(basename "${config%/*}")"; done
  fi
  TROUPE_PARSER=$0 "$build/tests/fuzz/fuzzer" -max_total_time="$seconds" -max_len=8192 -timeout=20 $options \
    -artifact_prefix="$build/$0-" "$corpus" "$fixtures/hostile/$0" >"$build/$0.log" 2>&1
  status=$?
  echo "$0: $(tail -n 1 "$build/$0.log")"
  exit $((status != 0))'
