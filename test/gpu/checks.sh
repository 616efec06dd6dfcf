# shellcheck shell=bash disable=SC2154 # test/gpu/run sets scratch.
# The checks of test/gpu/run. Each prints its detail, and logs to standard error.

# bounded SECONDS COMMAND... It also ends when the eight minutes are nearly up.
bounded() {
  local left=$((465 - SECONDS))
  ((left > 0)) || { echo "There is no time left." >&2 && return 1; }
  timeout -k 5 $((left < $1 ? left : $1)) "${@:2}"
}

quietly() { bounded "$@" >&2; }

# figure OUTPUT KEY
figure() { sed -n "s/^ *\"$2\": \"\?\([^\",]*\).*/\1/p" "$1/summary.json"; }

# train OUTPUT JOB WORKERS SERVERS [KEY=VALUE...]
train() {
  local settings=("${@:5}")
  rm -rf "$1"
  quietly 90 ms-sched launch "$2" --output "$1" --workers "$3" --servers "$4" "${settings[@]/#/--set=}"
}

sanitized() {
  command -v compute-sanitizer >/dev/null || { echo "it is not installed" && return 77; }
  quietly 70 compute-sanitizer --tool "$1" --error-exitcode 1 --kernel-name kns=flotilla unit_tests '[gpu]'
}

# adult DEVICE MODE WORKERS SERVERS
adult() {
  [[ -e jobs/adult.yaml ]] || { echo "its data was not packed" && return 77; }
  train "$scratch/adult" jobs/adult.yaml "$3" "$4" "trainer.device=$1" "strategy.mode=$2" || return 1
  awk -v auc="$(figure "$scratch/adult" auc)" 'BEGIN { printf "AUC %.4f", auc; exit auc < 0.924 }'
}

# adult_repeats DEVICE "WORKERS SERVERS" "WORKERS SERVERS"
adult_repeats() {
  local digest
  adult "$1" collective "${2% *}" "${2#* }" || return
  digest=$(figure "$scratch/adult" model_digest)
  adult "$1" collective "${3% *}" "${3#* }" >&2 || return
  [[ $digest == "$(figure "$scratch/adult" model_digest)" ]] && echo ", the same digest"
}

# Kills one of three workers while they train. The job must end soon, and name that one.
killed_rank() {
  local output=$scratch/killed-$1 launch pid start
  quietly 30 worker generate "$scratch/small.tsv" --rows 5000 || return 1
  train "$output" jobs/criteo.yaml 3 0 "trainer.device=$1" strategy.mode=collective \
    "data.train=$scratch/small.tsv" 'model.hidden=[16]' trainer.epochs=1000000 \
    cluster.node_timeout=10 cluster.recovery_timeout=0 &
  launch=$!
  until grep -qs 'step [1-9]' "$output/logs/scheduler.log"; do
    kill -0 "$launch" || return 1
    sleep 0.2
  done
  pid=$(sed -n 's/.* worker-1 (pid \([0-9]*\) .* joined$/\1/p' "$output/logs/scheduler.log")
  start=$SECONDS
  kill -KILL "$pid"
  wait "$launch"
  (($? == 1 && SECONDS - start <= 10)) && [[ $(figure "$output" node) == worker-1 ]] &&
    echo "named within $((SECONDS - start + 1)) s"
}
