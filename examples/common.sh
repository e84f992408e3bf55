# What the recipes share. Source it with the recipe's arguments: OUT [CORPUS].
#
#   STAGES="data cmlm"   run only these stages
#   UPDATES=20           train every model for this many updates: a quick trial
#   TRAIN_FLAGS="..."    extra flags for every fairseq-train, such as --fp16
set -euo pipefail
examples=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
[ $# -ge 1 ] || { echo "usage: $0 OUT [CORPUS_FOLDER]" >&2; exit 2; }
[ $# -lt 2 ] || [ -d "$2" ] || { echo "$2 is not a folder" >&2; exit 2; }
mkdir -p "$1"
given_corpus=${2:+$(cd "$2" && pwd)}
cd "$1"
corpus=${given_corpus:-$PWD/corpus}

# Use the checkout's environment unless another one has mocamp.
command -v mocamp > /dev/null || PATH=$examples/../.venv/bin:$PATH
plugin=$(python -c 'import mocamp; print(mocamp.__path__[0])')

stage() { [[ " ${STAGES:-$1} " == *" $1 "* ]]; }
extra_stage() { [[ " ${STAGES:-} " == *" $1 "* ]]; }  # runs only when it is named

# Each output appears whole or not at all, so one that exists is done.
once() {  # OUTPUT COMMAND...
  [ -e "$1" ] || "${@:2}"
}

download() {  # DATASET: fill $corpus, unless the user gave it
  [ -n "$given_corpus" ] || once "$corpus" python "$examples/download.py" "$1" "$corpus"
}

# Trains in runs/NAME, carrying on after an interruption, and exports the best checkpoint to the model folder NAME.
# With AVERAGE=N, the model is the mean of the N best.
train() {  # NAME DATA UPDATES WARMUP FLAGS...
  local name=$1 data=$2 updates=${UPDATES:-$3} warmup=$4 run=runs/$1 decay=()
  shift 4
  [ -e "$name" ] && return
  [[ " $* " != *" polynomial_decay "* ]] || decay=(--total-num-update "$updates")
  mkdir -p "$run"
  echo "training $name; the log is $PWD/$run/log" >&2
  # shellcheck disable=SC2086
  once "$run/finished" fairseq-train "$data" --user-dir "$plugin" --save-dir "$run" --no-epoch-checkpoints \
    --keep-best-checkpoints "${AVERAGE:--1}" --log-format simple --num-workers 0 --max-update "$updates" \
    --warmup-updates $((warmup < updates ? warmup : (updates + 1) / 2)) ${decay[@]+"${decay[@]}"} "$@" ${TRAIN_FLAGS:-} \
    >> "$run/log" 2>&1 || { tail -n 3 "$run/log" >&2; return 1; }
  touch "$run/finished"
  local checkpoint=$run/checkpoint_best.pt
  if [ -n "${AVERAGE:-}" ]; then
    checkpoint=$run/average.pt
    once "$checkpoint" mocamp average "$run" --best "$AVERAGE" --out "$checkpoint"
  fi
  mocamp export "$checkpoint" --data "$data" --out "$name"
}

# Runs `mocamp train` or `mocamp calibrate`, which makes the model folder NAME and keeps its earlier stages in NAME.work.
# With SHORTEN=N, it makes N updates in place of the number that it would choose.
drive() {  # NAME COMMAND WORDS...
  local updates=${UPDATES:-${SHORTEN:-}}
  # shellcheck disable=SC2086
  once "$1" mocamp "${@:2}" --out "$1" ${updates:+--max-update "$updates"} ${TRAIN_FLAGS:-}
}

# Decodes the test set to NAME.txt and scores it, against the output BASELINE.txt if there is one.
test_source=data/test.jsonl test_reference=data/test.jsonl  # a recipe may name other files
evaluate() {  # NAME MODEL METRICS GENERATE_FLAGS...
  local against=
  [ ! -e "${BASELINE:-}.txt" ] || against=$BASELINE
  once "$1.txt" mocamp generate "$2" --input "$test_source" --output "$1.txt" "${@:4}"
  echo "== $1${against:+ against $against}"
  # shellcheck disable=SC2086
  mocamp score --hyp "$1.txt" --ref "$test_reference" --metric $3 ${against:+--baseline "$against.txt"}
}
