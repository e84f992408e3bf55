#!/usr/bin/env bash
# Multi30k English-German on a CPU: a teacher, a one-pass student and a CMLM distilled from it, and MoCa.
source "$(dirname "$0")/../common.sh" "$@"

pairs=("$corpus"/train.{en,de}.gz --valid "$corpus"/val.{en,de}.gz)
test_source=$corpus/test_2016_flickr.en.gz test_reference=$corpus/test_2016_flickr.de.gz
seed=${SEED:+-seed-$SEED}  # SEED=2 repeats the student, and the CMLM's calibration and control, under other names

if stage data; then
  download multi30k
fi

if stage student; then
  drive student train "${pairs[@]}"
  for part in data teacher distilled; do  # the later stages start from these
    once $part ln -s student.work/$part $part
  done
  [ -z "$seed" ] || drive "student$seed" train "${pairs[@]}" --teacher teacher --seed "$SEED"
  evaluate teacher teacher "bleu chrf"
  BASELINE=teacher evaluate "student$seed" "student$seed" "bleu chrf" --fast
fi

# The CMLMs see batches of 2,048 tokens, at a rate that falls to zero.
schedule=(--max-tokens 2048 --lr 0.004 --lr-scheduler polynomial_decay --validate-interval 2 --save-interval 2)
cmlm=(--task cmlm --arch cmlm_tiny)
four_passes=(--best-checkpoint-metric bleu --eval-bleu-args '{"passes": 4}')

# A control sees the same batches at the same rates as its calibration, so any difference comes from the ranking loss.
further=(--batch-size 32 --batch-size-valid 128 --lr 2e-4 --lr-scheduler polynomial_decay --dropout 0
  --best-checkpoint-metric bleu --save-interval-updates 100)
moca=(--task moca --moca-metric bleu --moca-likelihood-weight 2)
from_teacher=(--finetune-from-model teacher "${further[@]}")

if stage control; then
  train control data 300 20 --task seq2seq "${from_teacher[@]}"
  evaluate control control "bleu chrf"
fi

if stage moca; then
  train calibrated data 300 20 "${moca[@]}" "${from_teacher[@]}"
  BASELINE=control evaluate calibrated calibrated "bleu chrf"
fi

if stage cmlm; then
  train cmlm distilled 12000 200 "${cmlm[@]}" "${schedule[@]}" "${four_passes[@]}" --finetune-from-model teacher \
    --lr 0.006 --weight-decay 0.03 --dropout 0 --cmlm-mask-bias 2 --save-interval-updates 1000 --keep-interval-updates 1
  evaluate cmlm cmlm "bleu chrf"
fi

# Both rank by the score that calibration trains.
from_cmlm=(--finetune-from-model cmlm "${further[@]}" "${four_passes[@]}"
  --cmlm-mask-bias 2 --cmlm-length-score 1 --seed "${SEED:-1}")

if stage cmlm-control; then
  train "cmlm-control$seed" distilled 200 20 "${cmlm[@]}" "${from_cmlm[@]}"
  evaluate "cmlm-control$seed" "cmlm-control$seed" "bleu chrf"
fi

if stage cmlm-moca; then
  train "cmlm-calibrated$seed" distilled 200 20 "${moca[@]}" "${from_cmlm[@]}" --moca-candidates 6 --moca-margin 0.03 \
    --moca-likelihood-weight 1.07
  BASELINE=cmlm-control$seed evaluate "cmlm-calibrated$seed" "cmlm-calibrated$seed" "bleu chrf"
fi

if extra_stage shallow; then  # the one-pass student's rival: autoregressive, with one decoder layer
  once shallow-start python "$examples/multi30k/shallow.py" teacher shallow-start
  train shallow distilled 2000 100 --task seq2seq --finetune-from-model shallow-start \
    "${schedule[@]}" --dropout 0 --eval-bleu-args '{"beam": 1}'
  evaluate shallow shallow "bleu chrf"
fi

if extra_stage fixed-generator; then  # momentum 1, as in BRIO
  train fixed-generator data 300 20 "${moca[@]}" "${from_teacher[@]}" --moca-momentum 1
  BASELINE=control evaluate fixed-generator fixed-generator "bleu chrf"
fi

if extra_stage cmlm-raw; then  # from random weights, on the references
  train cmlm-raw data 6000 800 "${cmlm[@]}" "${schedule[@]}"
  evaluate cmlm-raw cmlm-raw "bleu chrf" --passes 4
fi

echo "== Test BLEU"
for output in *.txt; do
  [ ! -e "$output" ] || mocamp score --hyp "$output" --ref "$test_reference" | awk -v name="${output%.txt}" '{ print $2, name; exit }'
done
