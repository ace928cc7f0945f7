#!/bin/bash
# readme_test.sh SOURCE BUILD: runs each of the README's blocks that needs neither make nor a download.
set -eux
scratch=$(mktemp -d)
trap 'kill $(jobs -p) || true; wait; rm -rf "$scratch"' EXIT
cd "$scratch"
cp -r "$1/examples" .
ln -s "$2" build
# Otherwise concurrent_groups would build it, beside the other tests.
export PAIR_GATHER=$2/examples/embedding/pair_gather

awk '/^```sh$/ { block = ""; inside = 1; next }
     /^```$/ && inside { if (block !~ /make |HuggingFaceTB/) printf "%s", block; inside = 0 }
     inside { block = block $0 "\n" }' "$1/README.md" >commands
source commands

for output in trainer_output/{chat_tensor_parallel,bert_classifier,concurrent_groups}/model.safetensors trainer_output/alpaca_lora/adapter_model.safetensors \
  served/model.safetensors; do
  test -s $output
done
