#!/bin/sh
# installed_test.sh CMAKE BUILD: installs the build, moves the tree, and builds and runs its embedding examples.
set -eux
cmake=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$cmake" --install "$2" --prefix first >/dev/null
mv first tree
examples=tree/share/doc/troupe/examples
"$cmake" -S $examples/embedding -B apps -G Ninja -DCMAKE_PREFIX_PATH="$scratch/tree"
"$cmake" --build apps

for example in feed_rows own_actors; do
  apps/$example $examples/alpaca_lora/model $example >log
  test -s $example/model.safetensors
  awk '$2 == "1:" { first = $4 } $2 == "20:" { last = $4 } END { exit !(last > 0 && last < first) }' log
done

tree/bin/troupe serve --state_dir state --base_model $examples/alpaca_lora/model --use_cpu --cpu_threads 1 --no_dashboard &
service=$!
apps/remote_steps state adapter >log || { kill $service; exit 1; }
kill $service
wait $service
test -s adapter/adapter_model.safetensors
awk -F '[ ,]' '$2 == "1:" { first = $4 } $2 == "20:" { last = $4 } END { exit !(last > 0 && last < first) }' log

# In each of the five steps, the pairs' shards make up the whole gradient.
PAIR_GATHER=apps/pair_gather $examples/concurrent_groups/run pairs >log
test -s pairs/model.safetensors
awk '/have norm/ { squares[$2] += $NF ^ 2 } /grad_norm/ { norms[$2] = $NF }
     END { for (step in norms) good += (sqrt(squares[step]) / norms[step] - 1) ^ 2 < 1e-10; exit good != 5 }' log
