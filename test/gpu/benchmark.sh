# shellcheck shell=bash disable=SC2154 # test/gpu/run sets scratch.
# The benchmark of test/gpu/run: DeepFM at batch 4,096, in Flotilla and in PyTorch.

# record NAME RATE
record() {
  echo "$2" >"$scratch/$1.rate"
  awk -v rate="$2" 'BEGIN { printf "%.2f million examples/s", rate / 1e6 }'
}

# flotilla_rate NAME SERVERS EPOCHS [KEY=VALUE...]. Like PyTorch's, the rate leaves the warm-up out:
# it is that of the epochs by which one run is longer than a run of one.
flotilla_rate() {
  local mode=collective epochs figures=()
  (($2 == 0)) || mode="ps"
  for epochs in 1 $((1 + $3)); do
    train "$scratch/bench" jobs/criteo.yaml 1 "$2" "strategy.mode=$mode" "trainer.epochs=$epochs" \
      trainer.device=cuda trainer.batch_size=4096 "data.train=$scratch/log.tsv" "${@:4}" || return 1
    figures+=("$(figure "$scratch/bench" examples | head -n 1) $(figure "$scratch/bench" examples_per_second)")
  done
  record "$1" "$(awk '{ printf "%.0f", ($3 - $1) / ($3 / $4 - $1 / $2) }' <<<"${figures[*]}")"
}

# pytorch_rate NAME [FLAG...]
pytorch_rate() {
  local python=${PYTHON:-python3} output
  if [[ ! -e torch_deepfm.py ]] || ! "$python" -c 'import torch; assert torch.cuda.is_available()'; then
    echo "it needs the peer's script, and PYTHON with PyTorch for CUDA" && return 77
  fi
  output=$(bounded 120 "$python" torch_deepfm.py --device cuda --batch 4096 --steps 200 "${@:2}") &&
    record "$1" "$(sed -n 's/.*"median_samples_per_s": \([0-9.]*\).*/\1/p' <<<"$output")"
}

# ratio OURS THEIRS TARGET
ratio() {
  [[ -e $scratch/$1.rate && -e $scratch/$2.rate ]] || { echo "a rate is missing" && return 77; }
  awk -v ours="$(<"$scratch/$1.rate")" -v theirs="$(<"$scratch/$2.rate")" -v target="$3" \
    'BEGIN { printf "%.2f, with a target of %s", ours / theirs, target; exit ours < target * theirs }'
}

benchmark() {
  local epochs=${EPOCHS:-40} kept=data.in_memory=true
  row "A generated log" quietly 60 worker generate "$scratch/log.tsv" --rows "${ROWS:-2000000}"
  row "Flotilla, fp32" flotilla_rate fp32 0 "$epochs" "$kept"
  row "Flotilla, TF32" flotilla_rate tf32 0 "$epochs" "$kept" trainer.tf32=true
  row "Flotilla, amp" flotilla_rate amp 0 "$epochs" "$kept" strategy.amp=true
  row "Flotilla, TF32, from text" flotilla_rate text 0 $((epochs / 5 + 1)) trainer.tf32=true
  row "Flotilla, TF32, tables on a pserver" flotilla_rate remote 1 $((epochs / 10 + 1)) "$kept" trainer.tf32=true
  row "PyTorch, eager, fp32" pytorch_rate eager
  row "PyTorch, compiled, graph, TF32" pytorch_rate compiled --compile --graph --tf32
  row "PyTorch, the same in bf16" pytorch_rate bf16 --compile --graph --bf16
  row "PyTorch, the same with host tables" pytorch_rate host --compile --graph --bf16 --host-tables --threads 8
  row "Ratio: fp32 to eager" ratio fp32 eager 2.5
  row "Ratio: TF32 to compiled" ratio tf32 compiled 1.2
  row "Ratio: amp to bf16" ratio amp bf16 1.3
  row "Ratio: a pserver to host tables" ratio remote host 2
}
