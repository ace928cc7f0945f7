#!/bin/bash
# walkthrough_test.sh SOURCE BUILD: runs the walk-through's commands, with a tiny model.
set -eux
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
PATH=$2:$PATH
MODEL=$1/examples/chat_tensor_parallel/model

awk '/^```/ { inside = $0 == "```sh"; next } inside' "$1/docs/walkthrough.md" >commands
source commands

loss() { troupe evaluate sums.yaml --model_name_or_path "$1" | cut -d' ' -f2; }
awk -v before="$(loss "$MODEL")" -v after="$(loss merged)" 'BEGIN { exit !(after > 0 && after < before) }'
test -d adapter/checkpoint-12
