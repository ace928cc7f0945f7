# Sourced before a page's blocks by commands_test.py. The PATH has only troupe and a few plain tools, so a program
# that is neither there nor in the list below is not found, and fails the test.
set -euo pipefail

# One record for each call: `run` or `check`, and its words.
record() { printf '%s\037' "$@" $'\036' >>"$CALLS"; }

# These build, install or need a cluster or the network. They are only recorded, and commands_test.py checks them.
for program in $ONLY_CHECKED; do
  eval "function $program { record check $program \"\$@\"; }"
done

stop_service() {
  [[ -s $SERVICE/pid ]] || return 0
  kill "$(<"$SERVICE/pid")"
  while [[ ! -e $SERVICE/ended ]]; do sleep 0.02; done
  rm "$SERVICE"/*
}

# A reader would give a service a terminal of its own. This returns once it listens, and ends the page's earlier one.
start_service() {
  stop_service
  {
    command troupe "$@" --json >"$SERVICE/addresses" &
    echo $! >"$SERVICE/pid"
    wait $! || true
    : >"$SERVICE/ended"
  } &
  until [[ -s $SERVICE/addresses && -s $SERVICE/pid ]]; do
    [[ ! -e $SERVICE/ended ]] || return 1
    sleep 0.02
  done
}

troupe() {
  record "$MODE" troupe "$@"
  if [[ $MODE == check ]]; then
    return
  elif [[ ${1:-} == serve ]]; then
    start_service "$@"
  else
    command troupe "$@"
  fi
}
function build/troupe { troupe "$@"; }

# This example takes longer than all the others together, and examples_test.cpp runs the whole of it.
function examples/grpo_letters/run { command examples/grpo_letters/run --max_steps 3; }
